//! Finding a VSA's bytes in its list of extents.

use crate::control::Extent;

pub fn size(extents: &[Extent]) -> u64 {
    extents.iter().map(|extent| extent.len).sum()
}

/// Where `len` bytes at `offset` are, in order. Whatever lies past the end is left out.
#[inline]
pub fn locate(extents: &[Extent], offset: u64, len: u64) -> impl Iterator<Item = Extent> + Clone {
    let mut next = 0;
    extents.iter().filter_map(move |extent| {
        let start = next;
        next += extent.len;
        let (from, to) = (offset.max(start), offset.saturating_add(len).min(next));
        (from < to).then(|| Extent {
            offset: extent.offset + (from - start),
            len: to - from,
            ..*extent
        })
    })
}

/// Each namespace that holds a part, once.
pub fn namespaces(extents: &[Extent]) -> impl Iterator<Item = u32> {
    extents.iter().enumerate().filter_map(|(index, extent)| {
        let is_new = extents[..index].iter().all(|other| other.namespace != extent.namespace);
        is_new.then_some(extent.namespace)
    })
}
