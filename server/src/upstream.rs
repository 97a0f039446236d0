//! The host's side of `[[upstream]]`: it dials, moves bytes and logs. The link's rules are in the core.

use crate::client::{Dialer, Outbox, Reader, Writer};
use crate::config::Upstream;
use crate::runtime::Handle;
use mantou_core::LinkEvent;
use mantou_core::stomp::frame::{Decoded, Decoder, FrameLimits};
use std::{io, ops::ControlFlow, sync::Arc, sync::Mutex, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// How much is on its way between the broker and the socket, in each direction.
const PIPE_BYTES: usize = 256 << 10;
/// How long the last frames may take to leave, once the broker has closed the link.
const LINGER: Duration = Duration::from_secs(2);

/// The links of one running broker, in the order of its config.
pub struct Links {
    handle: Handle,
    links: Vec<Link>,
}

struct Link {
    upstream: Arc<Upstream>,
    dialer: Arc<Dialer>,
    /// The index of the address that was dialled last.
    address: usize,
    /// For each address, the reason that was last logged, since every retry brings it again.
    troubles: Vec<Option<String>>,
    /// Why the outbox waited when that was last logged, since a full queue upstream stops it again and again.
    blockage: Arc<Mutex<String>>,
}

impl Links {
    /// Nothing is dialled until the broker asks.
    pub fn new(upstreams: &[Upstream], handle: Handle) -> Self {
        let link = |upstream: &Upstream| Link {
            upstream: upstream.clone().into(),
            dialer: Dialer::new(upstream.ca_file.clone()).into(),
            address: 0,
            troubles: vec![None; upstream.addresses.len()],
            blockage: Arc::default(),
        };
        Self { handle, links: upstreams.iter().map(link).collect() }
    }

    /// Acts on a [`Notice::Link`](crate::runtime::Notice::Link).
    pub fn handle(&mut self, index: usize, event: LinkEvent) {
        let link = &mut self.links[index];
        if let LinkEvent::Dial(address) = event {
            link.address = address;
            tokio::spawn(connect(self.handle.clone(), index, link.upstream.clone(), link.dialer.clone(), address));
        } else if event == LinkEvent::StatusChanged {
            link.log_blockage(&self.handle, index);
        } else {
            link.log(event);
        }
    }
}

impl Link {
    fn log_blockage(&self, handle: &Handle, index: usize) {
        let (upstream, logged) = (self.upstream.clone(), self.blockage.clone());
        handle.cast(move |broker| {
            let error = broker.link_error(index).filter(|_| broker.link_status(index).online);
            let (Some(error), Ok(mut logged)) = (error, logged.lock()) else { return };
            if *logged != error.reason {
                tracing::warn!(upstream = &*upstream.name, code = error.code, "the outbox waits: {}", error.reason);
                logged.clone_from(&error.reason);
            }
        });
    }

    fn log(&mut self, event: LinkEvent) {
        let (upstream, address) = (&*self.upstream.name, &self.upstream.addresses[self.address]);
        // The reasons are the upstream's words, and some brokers quote the frame that they refuse.
        let masked = |reason: &str| match &self.upstream.passcode {
            Some(passcode) if !passcode.expose().is_empty() => reason.replace(passcode.expose(), "***"),
            _ => reason.to_owned(),
        };
        match event {
            LinkEvent::Online => {
                tracing::info!(upstream, %address, "the link is online");
                self.troubles.fill(None);
            }
            LinkEvent::Offline(reason) if self.troubles[self.address].as_ref() != Some(&reason) => {
                tracing::warn!(upstream, %address, "the link is offline and keeps trying: {}", masked(&reason));
                self.troubles[self.address] = Some(reason);
            }
            LinkEvent::DeadLettered { destination, reason, .. } => {
                tracing::warn!(upstream, destination, "a refused message moved to /queue/DLQ: {}", masked(&reason));
            }
            LinkEvent::MirrorRefused { destination, reason } => {
                tracing::warn!(upstream, destination, "a subscription was refused: {}", masked(&reason));
            }
            LinkEvent::Gap(reason) => tracing::warn!(upstream, "messages may have been missed: {reason}"),
            _ => {}
        }
    }
}

/// Dials, and then moves bytes until either side closes.
async fn connect(handle: Handle, index: usize, upstream: Arc<Upstream>, dialer: Arc<Dialer>, address: usize) {
    let (reader, writer) = match dialer.dial(&upstream.addresses[address]).await {
        Ok(halves) => halves,
        Err(error) => return handle.cast(move |broker| broker.link_failed(index, error.root_cause().to_string())),
    };
    let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
    let passcode = upstream.passcode.as_ref().map(|passcode| passcode.expose().to_owned());
    let ended = handle.serve_with(theirs, move |broker| broker.link_connected(index, passcode));
    // An upstream that has frozen would keep the relay waiting for ever.
    let given_up = async {
        let _ = ended.await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        relayed = relay(ours, reader, writer) => if let Err(error) = relayed {
            tracing::debug!(upstream = upstream.name, %error, "the link's connection broke");
        },
        () = given_up => {}
    }
}

async fn relay(broker: DuplexStream, mut reader: Reader, mut writer: Writer) -> io::Result<()> {
    let (mut from_broker, mut to_broker) = tokio::io::split(broker);
    let down = async {
        let mut buffer = Vec::new();
        // A reset ends the input as a close does, so that the broker still reads the ERROR that came before it.
        while reader.read(&mut buffer).await.is_ok_and(|length| length > 0) {
            to_broker.write_all(&buffer).await?;
            buffer.clear();
        }
        to_broker.shutdown().await
    };
    let up = async {
        let (mut buffer, mut decoder, mut outbox) =
            (Vec::with_capacity(PIPE_BYTES), Decoder::default(), Outbox::default());
        while from_broker.read_buf(&mut buffer).await? > 0 {
            split_frames(&mut decoder, &buffer, &mut outbox);
            writer.drain(&mut outbox).await?;
            buffer.clear();
        }
        writer.close().await
    };
    tokio::pin!(down, up);
    tokio::select! {
        result = &mut down => result.and(tokio::time::timeout(LINGER, up).await?),
        result = &mut up => result.and(tokio::time::timeout(LINGER, down).await?),
    }
}

/// ActiveMQ reads one frame from each WebSocket message, wherever the pipe has cut the bytes.
fn split_frames(decoder: &mut Decoder, bytes: &[u8], outbox: &mut Outbox) {
    decoder.feed(bytes, &FrameLimits::NONE, |decoded| {
        if let Decoded::Frame(frame) = decoded {
            outbox.push(&[frame.raw]);
        }
        ControlFlow::Continue(())
    });
    let is_heart_beat = outbox.bytes().is_empty() && decoder.buffered() == 0;
    if is_heart_beat {
        outbox.push(&[b"\n"]);
    }
}
