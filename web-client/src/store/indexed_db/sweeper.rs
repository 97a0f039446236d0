//! Gets Chromium to give back the room of deleted records, which it otherwise does only as more is written.
//!
//! Deleting a database makes it compact the log that all databases of an origin share. Any database will do.

use super::{connection::connect, error::Result, timer::sleep};
use std::{cell::Cell, rc::Rc};
use wasm_bindgen_futures::spawn_local;

/// Each round moves the garbage one step closer to its end.
const ROUNDS: u32 = 3;
const PAUSE_MS: u32 = 300;

pub struct Sweeper {
    scratch_name: Rc<str>,
    rounds_left: Rc<Cell<u32>>,
}

impl Sweeper {
    pub fn new(database_name: &str) -> Self {
        Self { scratch_name: [database_name, " (Mantou's scratch)"].concat().into(), rounds_left: Rc::default() }
    }

    /// Sweeps in the background, soon.
    pub fn request(&self) {
        if self.rounds_left.replace(ROUNDS) > 0 {
            return;
        }
        let (scratch_name, rounds_left) = (self.scratch_name.clone(), self.rounds_left.clone());
        spawn_local(async move {
            sleep(PAUSE_MS).await;
            while rounds_left.get() > 0 {
                // A round that fails only leaves the room taken for longer.
                let _ = sweep(&scratch_name).await;
                sleep(PAUSE_MS).await;
                rounds_left.update(|rounds| rounds.saturating_sub(1));
            }
        });
    }

    pub fn cancel(&self) {
        self.rounds_left.set(0);
    }
}

async fn sweep(scratch_name: &str) -> Result<()> {
    Ok(connect(scratch_name, false).await?.delete()?.await?)
}
