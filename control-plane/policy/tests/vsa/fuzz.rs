//! Tables that lie under a good checksum.

use super::*;

/// Where the header keeps these, and where it ends.
const LEN: usize = 12;
const CHECKSUM: std::ops::Range<usize> = 24..32;

#[test]
fn no_record_under_a_good_checksum_harms_the_reader() {
    let mut sound = Disk::new(2);
    let mut table = Table::open(&mut sound).unwrap();
    for (name, is_shared) in [("a", false), ("b", true), ("c", true)] {
        table.create(&mut sound, name, is_shared).unwrap();
        table.resize(&mut sound, name, AREA_SIZE).unwrap();
    }
    table.resize(&mut sound, "b", 1 << 32).unwrap();
    let (mut opened, rounds) =
        (0, if std::env::var_os("ARRAKIS_LONG").is_some() { 100_000 } else { 1000 });
    for seed in 0..rounds {
        let (mut disk, mut random, mut bytes) =
            (sound.clone(), fastrand::Rng::with_seed(seed), [0; BLOCK]);
        disk.read_table(0, &mut bytes).unwrap();
        let len = usize::from(u16::from_le_bytes([bytes[LEN], bytes[LEN + 1]]));
        for _ in 0..random.u8(1..4) {
            let (at, value) = (random.usize(16..len), [0, 1, 2, 0xff, random.u8(..)]);
            bytes[at..][..1 << random.u8(..4)].fill(*random.choice(&value).unwrap());
        }
        bytes[CHECKSUM].fill(0);
        let sum = xxhash_rust::xxh64::xxh64(&bytes[..len], 0);
        bytes[CHECKSUM].copy_from_slice(&sum.to_le_bytes());
        for copy in [0, SECOND_COPY] {
            disk.write_table(copy as u64, &bytes).unwrap();
        }

        let Ok(mut table) = Table::open(&mut disk) else { continue };
        opened += 1;
        for name in ["a", "b", "c", "d"] {
            _ = table.acquire(&mut disk, name);
            _ = table.resize(&mut disk, name, random.u64(..8) << random.u8(9..40));
        }
        _ = table.delete(&mut disk, "b");
        assert_eq!(
            Table::open(&mut disk).map(|read| sizes(&read)),
            Ok(sizes(&table)),
            "seed {seed}"
        );
    }
    assert!((rounds / 50..rounds).contains(&opened), "{opened}");
}
