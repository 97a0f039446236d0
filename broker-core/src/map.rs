//! The hash map that the core uses for names that clients choose.

use core::hash::BuildHasher;
use siphasher::sip::SipHasher13;

/// Iterates in an order that depends on no hash, so that every build of the core behaves alike.
pub(crate) type Map<K, V> = indexmap::IndexMap<K, V, Secret>;

/// A hash key that clients cannot guess, so that they cannot aim for collisions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Secret(pub [u8; 16]);

impl Secret {
    pub fn map<K, V>(self) -> Map<K, V> {
        Map::with_hasher(self)
    }

    /// An unguessable number for each `purpose` and `counter`.
    pub fn token(self, purpose: &str, counter: u64) -> u64 {
        let mut hasher = self.build_hasher();
        core::hash::Hasher::write(&mut hasher, purpose.as_bytes());
        core::hash::Hasher::write(&mut hasher, &counter.to_le_bytes());
        core::hash::Hasher::finish(&hasher)
    }
}

impl BuildHasher for Secret {
    type Hasher = SipHasher13;

    fn build_hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_key(&self.0)
    }
}
