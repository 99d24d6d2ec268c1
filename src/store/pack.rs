//! Compresses each object against a similar one, its base.
//!
//! Objects that share a name prefix, an owner or a set of labels are a family. It is packed against the
//! base that all others share until that has cost more than a base of its own would. Any base is
//! renewed after enough use, so packing follows the data as it changes. Only the packed objects
//! own a base, so it is freed with the last of them.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use lz4_flex::block;

/// LZ4 looks back 64 KiB, so a longer base would be out of reach of most of the object.
const LONGEST_BASE: usize = 32 << 10;

/// A base is renewed once this many times its size has been packed against it, which caps what
/// renewal can waste at one part in this many.
const RENEWAL_RATIO: usize = 32;

/// Families without a base are forgotten when there are this many more than at the last sweep.
const FAMILY_SLACK: usize = 256;

/// Boxed, so that a `Weak` does not keep the bytes allocated.
struct Base(Box<[u8]>);

pub(super) struct Packed {
    base: Arc<Base>,
    bytes: Box<[u8]>,
    length: usize,
}

impl Packed {
    pub(super) fn unpack(&self) -> Result<Vec<u8>, block::DecompressError> {
        block::decompress_with_dict(&self.bytes, self.length, &self.base.0)
    }

    pub(super) fn unpacked_length(&self) -> usize {
        self.length
    }

    pub(super) fn length(&self) -> usize {
        self.bytes.len()
    }
}

#[derive(Default)]
struct Family {
    base: Weak<Base>,
    /// The bytes packed since the base was chosen, or against the common base for want of one.
    spent: usize,
}

impl Family {
    fn current(&self) -> Option<Arc<Base>> {
        self.base.upgrade().filter(|base| self.spent < base.0.len() * RENEWAL_RATIO)
    }

    fn rebase(&mut self, object: &[u8]) -> Arc<Base> {
        let base = Arc::new(Base(object[..object.len().min(LONGEST_BASE)].into()));
        *self = Self { base: Arc::downgrade(&base), spent: 0 };
        base
    }
}

#[derive(Default)]
pub(super) struct Packer {
    families: HashMap<u64, Family>,
    families_after_sweep: usize,
    common: Family,
    scratch: Vec<u8>,
}

impl Packer {
    /// Only an object that `is_new` counts towards a base: updates to a lone one do not make a family.
    pub(super) fn pack(&mut self, object: &[u8], family: u64, is_new: bool) -> Packed {
        if self.families.len() > 2 * self.families_after_sweep + FAMILY_SLACK {
            self.families.retain(|_, family| family.base.strong_count() > 0);
            self.families_after_sweep = self.families.len();
        }
        let family = self.families.entry(family).or_default();
        let earned = || family.base.strong_count() > 0 || (is_new && family.spent >= object.len() / 3);
        let own = match family.current() {
            None if earned() => Some(family.rebase(object)),
            current => current,
        };
        let has_own = own.is_some();
        let base = own.or_else(|| self.common.current()).unwrap_or_else(|| self.common.rebase(object));
        let bytes = compress(object, &base.0, &mut self.scratch);
        if has_own || is_new {
            family.spent += bytes.len();
        }
        if !has_own {
            self.common.spent += bytes.len();
        }
        Packed { base, bytes, length: object.len() }
    }
}

/// Compresses into scratch space and copies out, which leaves no slack in the allocation.
fn compress(object: &[u8], base: &[u8], scratch: &mut Vec<u8>) -> Box<[u8]> {
    if object.len() <= LONGEST_BASE {
        scratch.resize(scratch.len().max(block::get_maximum_output_size(object.len())), 0);
        if let Ok(length) = block::compress_into_with_dict(object, scratch, base) {
            return scratch[..length].into();
        }
    }
    block::compress_with_dict(object, base).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| rng.u8(..)).take(length).collect()
    }

    #[test]
    fn objects_of_any_size_come_back_whole() {
        let mut packer = Packer::default();
        for length in [0, 1, 3, 4, 100, LONGEST_BASE, LONGEST_BASE + 1, 200_000] {
            for seed in 0..3 {
                let object = noise(seed, length);
                assert_eq!(packer.pack(&object, length as u64, true).unpack().unwrap(), object);
            }
        }
    }

    #[test]
    fn siblings_keep_only_what_differs_and_free_their_base() {
        let mut packer = Packer::default();
        let stranger = packer.pack(&noise(1, 4000), 1, true);
        let siblings: Vec<_> =
            (10..30).map(|seed| packer.pack(&[noise(2, 4000), noise(seed, 40)].concat(), 2, true)).collect();
        assert!(siblings[1..].iter().all(|packed| packed.length() < 100));
        let base = Arc::downgrade(&siblings[19].base);
        assert!(!Arc::ptr_eq(&stranger.base, &siblings[19].base));
        drop(siblings);
        assert_eq!(base.strong_count(), 0);
    }

    #[test]
    fn families_that_are_gone_are_forgotten() {
        let mut packer = Packer::default();
        for family in 0..10_000 {
            packer.pack(b"some object", family, true);
        }
        assert!(packer.families.len() <= FAMILY_SLACK + 1);
    }
}
