//! A connection that reads and writes at once, so that neither side's buffers can stall the other.

use super::{Outbox, Reader, Writer};
use anyhow::{Context, bail};

/// An open connection. Put frames in the outbox, call [`exchange`](Self::exchange), and look in the inbox.
pub struct Connection {
    /// What has arrived and is not yet taken.
    pub inbox: Vec<u8>,
    /// What is still to be written.
    pub outbox: Outbox,
    reader: Reader,
    writer: Writer,
}

impl Connection {
    /// Joins the two halves that [`Dialer::dial`](super::Dialer::dial) gives.
    pub fn new((reader, writer): (Reader, Writer)) -> Self {
        Self { inbox: Vec::new(), outbox: Outbox::default(), reader, writer }
    }

    /// Waits until bytes have arrived, or the outbox has been written. Safe to cancel.
    pub async fn exchange(&mut self) -> anyhow::Result<()> {
        let writing = async {
            if self.outbox.is_flushed() {
                self.writer.pinged().await?;
            }
            self.writer.drain(&mut self.outbox).await
        };
        tokio::select! {
            // After a failed write the read goes on, since it may yet bring the ERROR that explains it.
            Ok(()) = writing => {}
            count = self.reader.read(&mut self.inbox) => {
                if count.context("lost the connection to the broker")? == 0 {
                    bail!("the broker closed the connection");
                }
            }
        }
        Ok(())
    }
}
