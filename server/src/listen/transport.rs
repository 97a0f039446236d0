//! An accepted socket, with or without TLS, and its way to the broker's thread.

use crate::runtime::{Client, Handle};
use std::{io, sync::LazyLock, time::Duration};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::{net::TcpStream, sync::oneshot};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

/// The most plain text in a TLS record.
const RECORD_BYTES: usize = 16 << 10;
/// Plain text on its way between the broker's thread and the one that encrypts, in each direction.
const PIPE_BYTES: usize = 64 << 10;
/// How long a peer has to take what was still in the pipe when the broker let go of it.
const DRAIN: Duration = Duration::from_secs(30);

static SPARE_CORES: LazyLock<bool> =
    LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));

pub(super) type Transport = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Does the TLS handshake, if there is to be one.
pub(super) async fn secure(socket: TcpStream, tls: Option<TlsAcceptor>, patience: Duration) -> io::Result<Transport> {
    let Some(tls) = tls else { return Ok(Either::Left(socket)) };
    // Boxed, so that a plain connection's task does not carry room for it.
    Ok(Either::Right(Box::new(tokio::time::timeout(patience, Box::pin(tls.accept(socket))).await??)))
}

/// Gives a connection to the broker. Encryption stays on this runtime if that can mean another core.
pub(super) fn hand_over(transport: Transport, mut client: Client, broker: &Handle) {
    match transport {
        Either::Left(socket) => broker.serve_socket(socket, client),
        Either::Right(stream) if !*SPARE_CORES => broker.serve(stream, client),
        Either::Right(stream) => {
            let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
            let (serving, served) = oneshot::channel::<()>();
            let guard = client.guard.replace(Box::new(serving));
            broker.serve(theirs, client);
            tokio::spawn(async move {
                pump(stream, ours, served).await;
                drop(guard);
            });
        }
    }
}

async fn pump(
    mut outer: impl AsyncRead + AsyncWrite + Unpin,
    mut inner: impl AsyncRead + AsyncWrite + Unpin,
    served: impl Future,
) {
    let abandoned = async {
        served.await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        _ = copy_bidirectional_with_sizes(&mut outer, &mut inner, RECORD_BYTES, RECORD_BYTES) => {}
        () = abandoned => {}
    }
}
