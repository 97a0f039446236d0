//! `mantou serve`: a [`Server`] that obeys signals.

use super::stop::StopSignals;
use crate::config::{Listener, ServeArgs, Service, Settings};
use crate::{Server, State, logging};
use anyhow::Context;
use std::io::{self, Write};
use tokio::signal::unix::{SignalKind, signal};

pub type Arguments = ServeArgs;

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut stop = StopSignals::catch()?;
    let mut reload = signal(SignalKind::hangup())?;
    // Once this is caught, a write past `ulimit -f` is refused like one to a full disk, instead of ending the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;

    let settings = Settings::load(&arguments)?;
    logging::init(&settings.log);
    let mut server = tokio::select! {
        server = Server::start(settings) => server?,
        () = stop.next() => return Ok(()),
    };
    announce(Service::Admin, server.admin());
    let mut states = server.states();
    states.mark_changed();
    loop {
        tokio::select! {
            result = server.stopped() => return result,
            () = stop.next() => break,
            _ = reload.recv() => reload_settings(&server, &arguments).await,
            _ = states.changed() => {
                if let State::Serving(serving) = &*states.borrow_and_update() {
                    serving.listeners().into_iter().for_each(|(service, port)| announce(service, port));
                }
            }
        }
    }
    tracing::info!("shutting down");
    tokio::select! {
        result = server.shut_down() => result,
        () = stop.next() => None.context("stopped by a second signal, before every client had its goodbye"),
    }
}

async fn reload_settings(server: &Server, arguments: &Arguments) {
    match async { server.reload(&Settings::load(arguments)?).await }.await {
        Ok(()) => tracing::info!("reloaded the settings"),
        Err(error) => tracing::error!(error = format!("{error:#}"), "cannot reload, so the old settings stay"),
    }
}

/// Prints where a port listens. That nobody reads standard output is no reason to stop.
fn announce(service: Service, port: Listener) {
    if port.is_on() {
        let _ = writeln!(io::stdout(), "{service:6} {}", service.url(port));
    }
}
