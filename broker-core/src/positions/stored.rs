//! The stored form of [`Positions`]: the floor, then each extent with the number of words skipped before it.

use alloc::vec::Vec;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{ALL_WORDS, FULL, Positions, bit, bits_below};

#[derive(Serialize, Deserialize)]
enum StoredExtent {
    Run { skipped: u64, words: u64 },
    Word { skipped: u64, mask: [u8; 8] },
}

impl Serialize for Positions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut next = self.floor / 64;
        let extents = self.extents().iter().map(|(&start, extent)| {
            let skipped = start - core::mem::replace(&mut next, extent.end);
            match extent.mask {
                FULL => StoredExtent::Run { skipped, words: extent.end - start },
                mask => StoredExtent::Word { skipped, mask: mask.to_le_bytes() },
            }
        });
        (self.floor, extents.collect::<Vec<_>>()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Positions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (floor, extents) = Deserialize::deserialize(deserializer)?;
        restore(floor, extents).ok_or_else(|| D::Error::custom("an extent of positions is empty or out of range"))
    }
}

fn restore(floor: u64, extents: Vec<StoredExtent>) -> Option<Positions> {
    let mut set = Positions::below(floor);
    let mut next = floor / 64;
    for extent in extents {
        let (skipped, words, mask) = match extent {
            StoredExtent::Run { skipped, words } => (skipped, words, FULL),
            StoredExtent::Word { skipped, mask } => (skipped, 1, u64::from_le_bytes(mask)),
        };
        let start = next.checked_add(skipped)?;
        next = start.checked_add(words)?;
        let touches_floor = start == floor / 64 && mask & (bits_below(floor) | bit(floor)) != 0;
        let overflows = next > ALL_WORDS.end || (next == ALL_WORDS.end && mask & bit(u64::MAX) != 0);
        if words == 0 || mask == 0 || touches_floor || overflows {
            return None;
        }
        set.assign(start..next, mask);
    }
    Some(set)
}
