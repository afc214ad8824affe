extern crate std;

use std::vec::Vec;

core::arch::global_asm!(
    ".macro routine name; .globl tested_\\name; tested_\\name: ; .endm",
    include_str!("routines.s"),
);

unsafe extern "C" {
    fn tested_memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8;
    fn tested_memset(to: *mut u8, byte: i32, len: usize) -> *mut u8;
    fn tested_memcmp(left: *const u8, right: *const u8, len: usize) -> i32;
    fn tested_strlen(text: *const u8) -> usize;
}

fn pattern() -> Vec<u8> {
    (0..600u32).map(|index| (index * 7 + index / 256) as u8).collect()
}

#[test]
fn moves_match_the_standard_library_at_every_length_and_overlap() {
    let pattern = pattern();
    for len in 0..200 {
        for to in 0..400 {
            let (mut actual, mut expected) = (pattern.clone(), pattern.clone());
            expected.copy_within(200..200 + len, to);
            let base = actual.as_mut_ptr();
            // SAFETY: both ranges are within `actual`.
            unsafe { assert_eq!(tested_memmove(base.add(to), base.add(200), len), base.add(to)) };
            assert_eq!(actual, expected, "{len} bytes to {to}");
        }
    }
}

#[test]
fn fills_touch_exactly_their_range() {
    for len in 0..300 {
        let (mut actual, mut expected) = (pattern(), pattern());
        expected[3..3 + len].fill(0xa5);
        // SAFETY: the range is within `actual`.
        unsafe { tested_memset(actual.as_mut_ptr().add(3), 0x1a5, len) };
        assert_eq!(actual, expected, "{len} bytes");
    }
}

#[test]
fn comparisons_follow_the_first_difference() {
    for len in 0..40 {
        for changed in 0..40 {
            let (left, mut right) = (pattern(), pattern());
            right[changed] ^= 0x81;
            // SAFETY: both are longer than `len`.
            let order = unsafe { tested_memcmp(left.as_ptr(), right.as_ptr(), len) };
            assert_eq!(order.cmp(&0), left[..len].cmp(&right[..len]));
        }
    }
}

#[test]
fn lengths_stop_at_the_zero() {
    // SAFETY: both end with a zero.
    unsafe {
        assert_eq!((tested_strlen([0].as_ptr()), tested_strlen(b"spice\0x".as_ptr())), (0, 5))
    };
}
