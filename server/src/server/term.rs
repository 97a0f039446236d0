//! One broker's time in charge of a store.

use super::{Services, Serving, State};
use crate::listen::{self, Entrance};
use crate::runtime::{Logins, Notice, Running};
use crate::{store::Store, upstream::Links};
use tokio::{sync::mpsc, task::JoinSet};

/// Recovers `store` and serves clients from it, until the server is told to stop or the broker fails.
///
/// Dropping the future closes the STOMP ports and stops the broker at once. Either way, another term can follow.
pub(super) async fn serve(services: &Services, store: Box<dyn Store>) -> anyhow::Result<()> {
    let settings = &services.settings;
    let starting = services.stop.run_until_cancelled(Running::start(settings.broker.clone(), store));
    let Some(mut running) = starting.await.transpose()? else { return Ok(()) };
    let broker = running.handle.clone();
    services.plugins.attach(broker.clone());
    let logins = Logins::new(broker.clone(), services.authenticator.clone());
    let links = Links::new(&settings.upstreams, broker.clone());

    let stomp = services.bind("stomp", settings.stomp, &services.gates.clients)?;
    let ws = services.bind("ws", settings.ws, &services.gates.clients)?;
    let entrance = Entrance {
        broker: broker.clone(),
        write_timeout: settings.connections.write_timeout,
        stomp: stomp.bound,
        ws: ws.bound,
    };
    services.enter(State::Serving(Serving { broker, stomp: stomp.bound, ws: ws.bound, logins: logins.clone() }));
    let in_office = InOffice(services);
    tokio::select! {
        () = listen::serve_stomp(stomp, entrance.clone()) => {}
        () = listen::serve_web(ws, entrance, services.site.clone()) => {}
        () = answer_notices(&mut running.notices, logins, links) => {}
        () = services.stop.cancelled() => {}
    }
    drop(in_office);
    running.shut_down().await
}

/// Returns once the broker has stopped.
async fn answer_notices(notices: &mut mpsc::UnboundedReceiver<Notice>, logins: Logins, mut links: Links) {
    let mut tasks = JoinSet::new();
    while let Some(notice) = notices.recv().await {
        match notice {
            Notice::Authenticate { connection, address, login, passcode } => {
                tasks.spawn(logins.clone().answer(connection, address, login, passcode));
            }
            Notice::Link(link, event) => links.handle(link, event),
        }
        while tasks.try_join_next().is_some() {}
    }
}

/// Says that the server no longer serves, however the term ends.
struct InOffice<'a>(&'a Services);

impl Drop for InOffice<'_> {
    fn drop(&mut self) {
        self.0.enter(State::Standby);
    }
}
