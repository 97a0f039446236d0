//! Where the bodies of `mantou send` come from.

use anyhow::{Context, ensure};
use std::{
    collections::VecDeque,
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Read},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};
use tokio::sync::mpsc;

/// The most that a broker can be set to take.
const MAX_BODY_BYTES: u64 = 512 << 20;
const BATCH_BYTES: usize = 64 << 10;

type Batch = anyhow::Result<Vec<Vec<u8>>>;

#[derive(clap::Args)]
pub struct Source {
    /// One message each. With none, each line of standard input is a message
    #[arg(value_name = "BODY")]
    bodies: Vec<OsString>,
    /// Send a whole file as one message; - is standard input
    #[arg(long, short, conflicts_with = "bodies")]
    file: Option<PathBuf>,
}

impl Source {
    /// Starts reading. Each body comes `copies` times.
    pub fn open(self, copies: u64) -> anyhow::Result<Bodies> {
        let ready: VecDeque<_> = match &self.file {
            Some(path) => [read_whole(path).with_context(|| format!("cannot read {}", path.display()))?].into(),
            None => self.bodies.into_iter().map(OsString::into_vec).collect(),
        };
        let total = (!ready.is_empty()).then(|| copies.saturating_mul(ready.len() as u64));
        let more = ready.is_empty().then(read_lines);
        Ok(Bodies { total, ready, copies, copies_given: 0, more, failure: None })
    }
}

pub struct Bodies {
    /// How many there will be, if that is known.
    pub total: Option<u64>,
    ready: VecDeque<Vec<u8>>,
    copies: u64,
    /// Of the first that is ready.
    copies_given: u64,
    more: Option<mpsc::Receiver<Batch>>,
    failure: Option<anyhow::Error>,
}

impl Bodies {
    /// Waits until there is a next body, or it is certain that there is none. Safe to cancel.
    pub async fn arrival(&mut self) {
        if self.is_dry()
            && let Some(more) = &mut self.more
        {
            match more.recv().await {
                Some(Ok(batch)) => self.ready.extend(batch),
                Some(Err(error)) => self.failure = Some(error),
                None => self.more = None,
            }
        }
    }

    pub fn next(&mut self) -> Option<&[u8]> {
        if self.copies_given == self.copies {
            self.ready.pop_front();
            self.copies_given = 0;
        }
        self.ready.front().inspect(|_| self.copies_given += 1).map(Vec::as_slice)
    }

    pub fn is_finished(&self) -> bool {
        self.is_dry() && self.more.is_none()
    }

    /// Whether the input was read to its end.
    pub fn outcome(&mut self) -> anyhow::Result<()> {
        self.failure.take().map_or(Ok(()), |error| Err(error.context("cannot read standard input")))
    }

    fn is_dry(&self) -> bool {
        self.ready.len() == usize::from(self.copies_given == self.copies)
    }
}

fn read_whole(path: &Path) -> anyhow::Result<Vec<u8>> {
    let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut body = Vec::new();
    input.take(MAX_BODY_BYTES + 1).read_to_end(&mut body)?;
    bounded(body)
}

fn bounded(body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    ensure!(body.len() as u64 <= MAX_BODY_BYTES, "a message has at most {}", bytesize::ByteSize(MAX_BODY_BYTES));
    Ok(body)
}

fn read_lines() -> mpsc::Receiver<Batch> {
    if io::stdin().is_terminal() {
        eprintln!("Each line is a message. End with Ctrl-D.");
    }
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        if let Err(error) = forward_lines(&sender) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

fn forward_lines(sender: &mpsc::Sender<Batch>) -> anyhow::Result<()> {
    let mut input = BufReader::with_capacity(BATCH_BYTES, io::stdin());
    let (mut batch, mut line, mut prefix) = (Vec::new(), Vec::new(), "\u{feff}".as_bytes());
    while input.by_ref().take(MAX_BODY_BYTES + 1).read_until(b'\n', &mut line)? > 0 {
        let text = line.strip_prefix(std::mem::take(&mut prefix)).unwrap_or(&line);
        batch.push(bounded(text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text).to_vec())?);
        line.clear();
        // The next line may be long in coming, and those before it must not wait for it.
        if !input.buffer().contains(&b'\n') && sender.blocking_send(Ok(std::mem::take(&mut batch))).is_err() {
            break;
        }
    }
    Ok(())
}
