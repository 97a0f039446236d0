//! Opens a byte stream to a broker over TCP or WebSocket, with or without TLS.

use super::{Address, Outbox};
use anyhow::{Context, anyhow};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use rustls::pki_types::ServerName;
use std::{future::poll_fn, io, path::PathBuf, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, ClientRequestBuilder, Message, Utf8Bytes, protocol::WebSocketConfig},
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 64 << 10;
/// Room for a frame with the largest body that a broker can be set to take.
const MAX_WEBSOCKET_MESSAGE_BYTES: usize = 528 << 20;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}
type WebSocket = WebSocketStream<Box<dyn Socket>>;

/// Connects to brokers.
#[derive(Debug, Default)]
pub struct Dialer {
    ca_file: Option<PathBuf>,
    /// Made on first use, since reading the system's authorities is slow.
    tls: tokio::sync::OnceCell<std::sync::Arc<rustls::ClientConfig>>,
}

impl Dialer {
    /// A dialer that trusts the authorities in a PEM file, or else the system's.
    pub fn new(ca_file: Option<PathBuf>) -> Self {
        Self { ca_file, ..Self::default() }
    }

    /// Connects, within ten seconds.
    pub async fn dial(&self, address: &Address) -> anyhow::Result<(Reader, Writer)> {
        self.dial_offering(address, Some("v12.stomp")).await
    }

    /// The same, with another WebSocket subprotocol than STOMP's, or none.
    pub async fn dial_offering(
        &self,
        address: &Address,
        subprotocol: Option<&str>,
    ) -> anyhow::Result<(Reader, Writer)> {
        let opened = tokio::time::timeout(DIAL_TIMEOUT, self.open(address, subprotocol)).await;
        opened.unwrap_or_else(|_| Err(anyhow!("no answer"))).with_context(|| format!("cannot connect to {address}"))
    }

    async fn open(&self, address: &Address, subprotocol: Option<&str>) -> anyhow::Result<(Reader, Writer)> {
        let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
        tcp.set_nodelay(true)?;
        let socket: Box<dyn Socket> = if address.tls {
            let config = self.tls.get_or_try_init(async || crate::tls::client_config(self.ca_file.as_deref())).await?;
            let name = ServerName::try_from(address.host.clone())?;
            Box::new(TlsConnector::from(config.clone()).connect(name, tcp).await?)
        } else {
            Box::new(tcp)
        };
        if !address.websocket {
            let (reader, writer) = tokio::io::split(socket);
            return Ok((Reader(Source::Stream(reader)), Writer(Sink::Stream(writer))));
        }
        let request = ClientRequestBuilder::new(address.url.as_str().parse()?);
        let request = subprotocol.into_iter().fold(request, ClientRequestBuilder::with_sub_protocol);
        let largest = Some(MAX_WEBSOCKET_MESSAGE_BYTES);
        let config =
            WebSocketConfig::default().read_buffer_size(READ_BYTES).max_frame_size(largest).max_message_size(largest);
        let (socket, _) = tokio_tungstenite::client_async_with_config(request, socket, Some(config)).await?;
        let (writer, reader) = socket.split();
        Ok((Reader(Source::WebSocket(reader)), Writer(Sink::WebSocket(writer))))
    }
}

/// The bytes that come from a broker.
pub struct Reader(Source);

enum Source {
    Stream(ReadHalf<Box<dyn Socket>>),
    WebSocket(SplitStream<WebSocket>),
}

impl Reader {
    /// Appends what comes next to `buffer`, and tells how much that was: 0 at the end. Safe to cancel.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        match &mut self.0 {
            Source::Stream(stream) => {
                buffer.reserve(READ_BYTES);
                stream.read_buf(buffer).await
            }
            Source::WebSocket(messages) => loop {
                match messages.next().await.transpose().map_err(io_error)? {
                    None | Some(Message::Close(_)) => return Ok(0),
                    Some(message @ (Message::Text(_) | Message::Binary(_))) if !message.is_empty() => {
                        let bytes = message.into_data();
                        buffer.extend_from_slice(&bytes);
                        return Ok(bytes.len());
                    }
                    Some(_) => {}
                }
            },
        }
    }
}

/// The bytes that go to a broker.
pub struct Writer(Sink);

enum Sink {
    Stream(WriteHalf<Box<dyn Socket>>),
    WebSocket(SplitSink<WebSocket, Message>),
}

impl Writer {
    /// Writes and flushes `bytes`, as one message on a WebSocket. Not safe to cancel.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut outbox = Outbox::default();
        outbox.push(&[bytes]);
        self.drain(&mut outbox).await
    }

    /// Writes and flushes all of `outbox`. Safe to cancel.
    pub async fn drain(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        match &mut self.0 {
            Sink::Stream(stream) => {
                while !outbox.bytes().is_empty() {
                    match stream.write(outbox.bytes()).await? {
                        0 => return Err(io::ErrorKind::WriteZero.into()),
                        count => outbox.advance(count),
                    }
                }
                stream.flush().await?;
            }
            Sink::WebSocket(messages) => {
                loop {
                    poll_fn(|context| messages.poll_ready_unpin(context)).await.map_err(io_error)?;
                    let Some(frame) = outbox.pop() else { break };
                    let message = Utf8Bytes::try_from(frame.clone()).map_or(Message::Binary(frame), Message::Text);
                    messages.start_send_unpin(message).map_err(io_error)?;
                }
                messages.flush().await.map_err(io_error)?;
            }
        }
        outbox.unflushed = false;
        Ok(())
    }

    /// Tells the broker that nothing more will come.
    pub async fn close(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Sink::Stream(stream) => stream.shutdown().await,
            Sink::WebSocket(messages) => messages.close().await.map_err(io_error),
        }
    }
}

fn io_error(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(error) => error,
        other => io::Error::other(other),
    }
}
