//! Which parts of the pool are free, and where a VSA that shares namespaces grows.

use super::{Area, Kind, MAX_EXTENTS, Namespace, TABLE_NAMESPACE, TABLE_SIZE};
use alloc::vec::Vec;
use arrakis_abi::control::Extent;

/// A new extent starts on a multiple of this, which suits any sector or erase page.
const ALIGNMENT: u64 = 1 << 20;

/// The pool, and every area that has or is about to have a part of it.
pub struct Space<'a> {
    pub namespaces: &'a [Namespace],
    pub areas: Vec<&'a Area>,
}

impl Space<'_> {
    /// The namespaces that a new VSA could own. The last is always left for sharing.
    pub fn ownable(&self) -> impl Iterator<Item = Namespace> {
        let others = self.namespaces.split_last().map_or(&[][..], |(_, others)| others);
        let is_used = |id| self.areas.iter().flat_map(|a| &a.extents).any(|e| e.namespace == id);
        others.iter().copied().filter(move |one| one.id != TABLE_NAMESPACE && !is_used(one.id))
    }

    /// The extents of `area` with `more` bytes added, or `None` if there is no room for them.
    pub fn grow(&self, area: &Area, sector_size: u32, mut more: u64) -> Option<Vec<Extent>> {
        let new_size = area.size().checked_add(more)?;
        let mut extents = area.extents.clone();
        let mut gaps = self.gaps(sector_size, |_| 0);
        if let Some(last) = extents.last_mut()
            && let Some(gap) = gaps
                .iter_mut()
                .find(|gap| (gap.namespace, gap.offset) == (last.namespace, end(last)))
        {
            last.len += take(gap, &mut more).len;
        }
        if more == 0 {
            return Some(extents);
        }

        // While there is room for every VSA to double in place, one that grows by small steps still
        // has few extents.
        let roomy = self.gaps(sector_size, Area::size).into_iter().map(align).find(|gap| {
            let is_taken = |own: &Extent| overlap(own, gap);
            gap.len >= more.saturating_add(new_size) && !extents.iter().any(is_taken)
        });
        let mut gaps: Vec<_> = match roomy {
            Some(gap) => [gap].into(),
            None => gaps.into_iter().map(align).collect(),
        };
        while more > 0 {
            let gap = match gaps.iter().position(|gap| gap.len >= more) {
                Some(fits) => &mut gaps[fits],
                None => gaps.iter_mut().max_by_key(|gap| gap.len).filter(|gap| gap.len > 0)?,
            };
            extents.push(take(gap, &mut more));
        }
        (extents.len() <= MAX_EXTENTS).then_some(extents)
    }

    /// The free ranges that may be shared, from the last namespace down, so that the first stay whole
    /// for VSAs to own. `headroom` is how much to leave after an area's last extent.
    fn gaps(&self, sector_size: u32, headroom: fn(&Area) -> u64) -> Vec<Extent> {
        let mut gaps = Vec::new();
        for namespace in self.namespaces.iter().rev() {
            let is_owned = |area: &&Area| area.owned_namespace() == Some(namespace.id);
            let is_tables = namespace.id == TABLE_NAMESPACE;
            if namespace.sector_size != sector_size
                || is_tables && self.namespaces.len() > 1
                || self.areas.iter().any(is_owned)
            {
                continue;
            }
            let mut used = alloc::vec![(namespace.size, namespace.size)];
            for area in &self.areas {
                for extent in area.extents.iter().filter(|one| one.namespace == namespace.id) {
                    let room = if area.extents.last() == Some(extent) { headroom(area) } else { 0 };
                    used.push((extent.offset, end(extent).saturating_add(room)));
                }
            }
            used.sort_unstable();
            let mut offset = if is_tables { TABLE_SIZE } else { 0 };
            for (start, end) in used {
                if offset < start {
                    gaps.push(Extent { namespace: namespace.id, offset, len: start - offset });
                }
                offset = offset.max(end);
            }
        }
        gaps
    }
}

/// Whether no byte belongs to two areas, or to an area and the table.
pub fn is_disjoint(areas: &[Area]) -> bool {
    let claim = |area: &Area, extent: &Extent| match area.kind {
        Kind::Owner => Extent { len: u64::MAX, ..*extent },
        Kind::Sharer { .. } => *extent,
    };
    let mut claims: Vec<_> = (areas.iter())
        .flat_map(|area| area.extents.iter().map(move |extent| claim(area, extent)))
        .chain([Extent { namespace: TABLE_NAMESPACE, offset: 0, len: TABLE_SIZE }])
        .collect();
    claims.sort_unstable_by_key(|claim| (claim.namespace, claim.offset));
    !claims.windows(2).any(|pair| overlap(&pair[0], &pair[1]))
}

pub fn end(extent: &Extent) -> u64 {
    extent.offset.saturating_add(extent.len)
}

fn overlap(one: &Extent, other: &Extent) -> bool {
    one.namespace == other.namespace && one.offset < end(other) && other.offset < end(one)
}

fn align(gap: Extent) -> Extent {
    let skipped = (gap.offset.wrapping_neg() % ALIGNMENT).min(gap.len);
    Extent { offset: gap.offset + skipped, len: gap.len - skipped, ..gap }
}

/// Cuts as much of what is `wanted` as it can from the start of `gap`.
fn take(gap: &mut Extent, wanted: &mut u64) -> Extent {
    let taken = Extent { len: gap.len.min(*wanted), ..*gap };
    (gap.offset, gap.len, *wanted) = (end(&taken), gap.len - taken.len, *wanted - taken.len);
    taken
}
