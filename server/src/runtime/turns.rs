//! The task that takes the broker's turns: jobs in, then `advance`, then store requests and events out.

use super::handle::{Handle, Job};
use super::host::{Ending, Host, Shared};
use super::{Notice, connection::yield_to_io};
use crate::scheduling::Urgency;
use crate::sparingly::Sparingly;
use crate::store::{self, Reply, Store};
use mantou_core::store::{FileKind, Operation, Outcome, Request};
use mantou_core::{Config, ConnectionId, Event, Fault};
use std::task::{Context, Poll};
use std::{cell::RefCell, future::poll_fn, pin::Pin, rc::Rc, time::Duration};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep};

/// The most jobs in one turn, so that a storm of new connections does not hold up the old ones.
const JOBS_PER_TURN: usize = 16;
/// How long clients have to take their goodbyes once the broker has stopped.
const GOODBYE: Duration = Duration::from_secs(2);

static REFUSALS: Sparingly = Sparingly::new();

/// The thread's ends of its channels.
pub(super) struct Channels {
    pub handle: Handle,
    pub jobs: mpsc::UnboundedReceiver<Job>,
    pub notify: mpsc::UnboundedSender<Notice>,
    pub ready: Option<oneshot::Sender<()>>,
}

/// The body of the broker's thread. It returns early if the receiver of `end` is dropped.
pub(super) fn run(
    config: Config,
    store: Box<dyn Store>,
    entropy: [u8; 32],
    channels: Channels,
    mut end: oneshot::Sender<Result<(), Fault>>,
) {
    Urgency::Broker.apply();
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
    let runtime = runtime.expect("the system has a poller to spare");
    let result = runtime.block_on(async {
        let shared = Rc::new(RefCell::new(Host::new(config, &*store, entropy)));
        let mut turns = Turns { shared: shared.clone(), store, channels, timer: None };
        let task = tokio::task::spawn_local(poll_fn(move |context| turns.poll(context)));
        let result = tokio::select! {
            biased;
            () = end.closed() => return None,
            result = task => result.ok()?,
        };
        let connections = std::mem::take(&mut shared.borrow_mut().tasks);
        let _ = tokio::time::timeout(GOODBYE, connections.join_all()).await;
        Some(result)
    });
    drop(runtime);
    if let Some(result) = result {
        let _ = end.send(result);
    }
}

struct Turns {
    shared: Shared,
    store: Box<dyn Store>,
    channels: Channels,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Turns {
    /// Takes one turn.
    fn poll(&mut self, context: &mut Context) -> Poll<Result<(), Fault>> {
        let shared = self.shared.clone();
        shared.borrow_mut().idle = None;
        shared.borrow_mut().set_time();
        let jobs_remain = (0..JOBS_PER_TURN).all(|_| match self.channels.jobs.poll_recv(context) {
            Poll::Ready(Some(job)) => {
                job(&shared);
                true
            }
            _ => false,
        });
        let host = &mut *shared.borrow_mut();
        while let Poll::Ready(Some(ended)) = host.tasks.poll_join_next(context) {
            ended.expect("a broker that has panicked within a connection's task must issue no more receipts");
        }
        host.waiters.retain_mut(|is_done| !is_done(&mut host.broker));
        host.broker.advance();
        host.idle = Some(context.waker().clone());
        while let Some(request) = host.broker.poll_store() {
            self.submit(request);
        }
        let mut end = Poll::Pending;
        while let Some(event) = host.broker.poll_event() {
            if let Some(result) = self.dispatch(host, event) {
                end = Poll::Ready(result);
            }
        }
        if jobs_remain || host.deadline().is_some_and(|deadline| self.is_due(deadline, context)) {
            yield_to_io(context);
        }
        end
    }

    /// Whether `deadline` has passed. If not, the task will be woken by then.
    fn is_due(&mut self, deadline: Instant, context: &mut Context) -> bool {
        if deadline <= Instant::now() {
            return true;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        // Moving a timer can cost a system call, and a turn too early costs less.
        if timer.is_elapsed() || deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(context).is_ready()
    }

    fn submit(&self, Request { id, file, operation, essential }: Request) {
        let handle = self.channels.handle.clone();
        let syncs = matches!(operation, Operation::Append { .. })
            && matches!(file.kind, FileKind::Journal | FileKind::Compacted);
        let started = Instant::now();
        let reply = Reply::new(move |outcome| {
            match &outcome {
                Outcome::Done(_) if syncs => handle.sync_seconds().observe(started.elapsed().as_secs_f64()),
                Outcome::Refused(cause) if REFUSALS.allows() => {
                    tracing::warn!(%file, cause, "the store refuses writes")
                }
                _ => {}
            }
            handle.cast(move |broker| broker.handle_store(id, outcome));
        });
        self.store.submit(store::Job { file, operation, essential, reply });
    }

    /// Acts on an event. The last one gives the broker's result.
    fn dispatch(&mut self, host: &mut Host, event: Event) -> Option<Result<(), Fault>> {
        match event {
            Event::Wake(connection) => host.tell(connection, |_| {}),
            Event::Probe(connection) => host.tell(connection, |slot| slot.probe = true),
            Event::Close { connection, reason, code } => {
                host.tell(connection, |slot| slot.ending = Some(Ending { reason, code }));
            }
            Event::Authenticate { connection, login, passcode } => self.authenticate(host, connection, login, passcode),
            Event::Warning(text) => tracing::warn!("{text}"),
            Event::Link(link, event) => self.notify(Notice::Link(link, event)),
            Event::Ready => drop(self.channels.ready.take().map(|ready| ready.send(()))),
            Event::Stopped => return Some(Ok(())),
            Event::Fatal(fault) => return Some(Err(fault)),
        }
        None
    }

    fn authenticate(&self, host: &mut Host, connection: ConnectionId, login: String, passcode: String) {
        let Some(slot) = host.slots.get(connection) else { return };
        match slot.principal.clone() {
            Some(principal) => host.input().authenticated(connection, Ok(*principal)),
            None => self.notify(Notice::Authenticate { connection, address: slot.address, login, passcode }),
        }
    }

    fn notify(&self, notice: Notice) {
        // The receiver goes when the broker is told to stop.
        let _ = self.channels.notify.send(notice);
    }
}
