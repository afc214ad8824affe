//! Drives that are known to depart from the specification in ways that matter here.

/// The default is a drive that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// Its status must not be read for some seconds after it is disabled.
    pub slow_to_disable: bool,
    pub broken_write_zeroes: bool,
    /// It zeroes all that a command can name. Others are trusted only as far as they say.
    pub unlimited_write_zeroes: bool,
    /// It misreads a PRP list that is not aligned to 512 bytes.
    pub fussy_lists: bool,
    /// Its commands have another size, or cannot overlap.
    pub odd_queues: bool,
}

impl Quirks {
    /// By PCI vendor and device id.
    pub fn of(id: (u16, u16)) -> Self {
        Self {
            slow_to_disable: matches!(
                id,
                (0x144d, 0xa821 | 0xa822)
                    | (0x1bb1, 0x0100)
                    | (0x1c58, 0x0003 | 0x0023)
                    | (0x1c5f, 0x0540)
            ),
            broken_write_zeroes: matches!(
                id,
                (0x144d, 0xa809 | 0xa80b | 0xa822)
                    | (0x15b7, 0x2001)
                    | (0x1987, 0x5019 | 0x5021)
                    | (0x1c5c, 0x1504 | 0x1d59)
                    | (0x1cc4, 0x6302 | 0x6303)
                    | (0x1d97, 0x2263)
                    | (0x2646, 0x5016 | 0x5018 | 0x501a | 0x501b | 0x501e | 0x502f)
                    | (0x8086, 0x5845 | 0xf1a5)
            ),
            unlimited_write_zeroes: id == (0x1b36, 0x0010),
            fussy_lists: matches!(id, (0x1217, 0x8760) | (0x1344, 0x6004) | (0x1e0f, 0x0032)),
            odd_queues: matches!(id, (0x106b, 0x2001 | 0x2005)),
        }
    }
}
