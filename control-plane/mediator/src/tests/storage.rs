use super::*;
use crate::Failure;
use Operation::{Flush, Read, Write};
use arrakis_abi::mediator::{Chore, MAX_TRANSFER};

const KIB: u64 = 1024;

#[test]
fn each_of_64_vsics_reaches_its_own_four_vsas_across_their_extents() {
    let mut rig = Rig::new();
    let area =
        |number: u64| vsa(number % 4, &[(3, number * KIB, KIB), (2, number * 64 * KIB, 64 * KIB)]);
    let mut vsics: Vec<_> = (0..64)
        .map(|n| rig.vsic(n, n, (0..4).map(|k| area(4 * u64::from(n) + k)).collect()))
        .collect();
    let bytes = |number: u64| (0..40 * KIB).map(|at| (number + at / 512) as u8).collect::<Vec<_>>();
    for operation in [Write, Read] {
        for number in 0..256 {
            let vsic = &mut vsics[number as usize / 4];
            vsic.stage(&bytes(if operation == Write { number } else { 1000 }));
            assert_eq!(vsic.call(&mut rig, request(operation, number % 4, 512, 40 << 10)), Ok(()));
            assert!(vsic.staged(40 << 10) == bytes(number));
        }
    }
    assert_eq!(rig.drive().cached[&(2, 5 * 64 * KIB)], [6; SECTOR]);
}

#[test]
fn a_request_that_is_not_wholly_allowed_never_reaches_the_drive() {
    let mut rig = Rig::new();
    let read_only = Vsa { read_only: true, ..vsa(2, &[(2, 0, KIB)]) };
    let mut vsic = rig.vsic(0, 0, vec![vsa(1, &[(2, KIB, 1024 * KIB)]), read_only]);
    rig.vsic(1, 1, vec![vsa(3, &[(3, 0, KIB)])]);
    for bad in [
        request(Write, 1, 1024 * KIB, 512),
        request(Read, 1, 1024 * KIB - 512, 1024),
        request(Read, 1, u64::MAX - 511, 512),
        request(Read, 1, 1, 512),
        request(Read, 1, 0, 511),
        request(Read, 1, 0, MAX_TRANSFER + 512),
        request(Read, 3, 0, 512),
        request(Flush, 3, 0, 0),
        request(Operation::Zero, 1, 0, 512),
        Request { staged: (256 << 10) - 511, ..request(Read, 1, 0, 512) },
        Request { staged: u32::MAX, ..request(Write, 1, 0, 512) },
    ] {
        assert_eq!(vsic.call(&mut rig, bad), Err(DeviceError::OutOfRange), "{bad:?}");
    }
    assert_eq!(vsic.call(&mut rig, request(Write, 2, 0, 512)), Err(DeviceError::ReadOnly));
    assert!(rig.drive().history.is_empty() && rig.refused(0) == 12);
    assert_eq!(vsic.call(&mut rig, request(Read, 2, 0, 512)), Ok(()));
}

#[test]
fn flushes_that_wait_together_share_one_and_none_rides_on_an_earlier_one() {
    let mut rig = Rig::new();
    let mut vsics: Vec<_> =
        (0..9).map(|n| rig.vsic(n, n, vec![vsa(1, &[(2, u64::from(n) * KIB, KIB)])])).collect();
    let (first, rest) = vsics.split_first_mut().unwrap();
    first.submit(&rig, request(Flush, 1, 0, 0));
    rig.run();
    rest.iter_mut().for_each(|vsic| assert!(vsic.submit(&rig, request(Flush, 1, 0, 0))));
    rig.run();
    rig.drive().work(1);
    rig.run();
    assert!(first.ring.has_completion() && !rest.iter().any(|vsic| vsic.ring.has_completion()));
    rig.settle();
    assert!(rest.iter().all(|vsic| vsic.ring.has_completion()) && rig.drive().history.len() == 2);
}

#[test]
fn wherever_the_mediator_dies_every_request_is_answered_and_flushed_data_is_durable() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rig = Rig::new();
    let mut vsic = rig.vsic(0, 0, vec![vsa(1, &[(2, 0, 4 * KIB), (3, 0, 4 * KIB)])]);
    for round in 0..200 {
        vsic.stage(&[round; 8192]);
        for request in [request(Write, 1, 0, 8192), request(Flush, 1, 0, 0)] {
            vsic.submit(&rig, request);
            while !vsic.ring.has_completion() {
                match rng.u8(..5) {
                    0 => rig.restart(),
                    1 | 2 => rig.drive().work(1),
                    _ => _ = rig.run(),
                }
            }
            assert_eq!(vsic.ring.poll().unwrap().1, Ok(()));
        }
        let durable = &rig.drive().durable;
        assert!(durable.len() == 16 && durable.values().all(|sector| *sector == [round; SECTOR]));
    }
}

#[test]
fn a_former_holders_write_lands_before_its_space_is_zeroed_or_written_again() {
    let mut rig = Rig::new();
    let mut former = rig.vsic(0, 0, vec![vsa(1, &[(2, 0, 2 * KIB)])]);
    former.stage(&[7; 2048]);
    former.submit(&rig, request(Write, 1, 0, 2048));
    rig.run();

    let mut next = rig.vsic(0, 0, vec![vsa(1, &[(2, 0, KIB)])]);
    next.submit(&rig, request(Write, 1, 0, 1024));
    let extents = vec![Extent { namespace: 2, offset: KIB, len: 40 << 20 }];
    rig.plane().chore = Some(Chore { id: 1, sector_size: 512, extents, bytes: vec![] });
    rig.post(Notice::Chore);
    rig.run();
    assert_eq!(rig.drive().queued.len(), 1);
    rig.settle();
    assert!(
        rig.plane().chore.is_none() && next.ring.has_completion() && !former.ring.has_completion()
    );
    assert!(rig.drive().durable.values().eq([&[0; SECTOR]; 2]));
}

#[test]
fn a_chore_is_written_out_durably_if_it_has_bytes_or_the_drive_cannot_zero() {
    let mut rig = Rig::new();
    rig.drive().cannot_zero = true;
    for (id, len, bytes) in [(1, 100 * KIB, vec![]), (2, 4 * KIB, vec![9; 4096])] {
        let extents = vec![Extent { namespace: 1, offset: KIB, len }];
        rig.plane().chore = Some(Chore { id, sector_size: 512, extents, bytes });
        rig.post(Notice::Chore);
        rig.settle();
        assert!(rig.plane().chore.is_none());
    }
    let durable: Vec<u8> = rig.drive().durable.values().flatten().copied().collect();
    assert!(durable == [vec![9; 4096], vec![0; 96 << 10]].concat());
}

#[test]
fn an_application_gains_nothing_by_more_vsics_and_its_rate_covers_them_all() {
    let mut rig = Rig::new();
    let apps = [0, 1, 1, 1, 1, 2, 2];
    let mut vsics: Vec<_> = (0..)
        .zip(apps)
        .map(|(slot, app)| rig.vsic(slot, app, vec![vsa(1, &[(2, 0, KIB)])]))
        .collect();
    [5, 6].into_iter().for_each(|slot| rig.change(slot, |vic| vic.granted.operations = Some(500)));
    let mut done = [0usize; 7];
    for _ in 0..2000 {
        for (vsic, done) in vsics.iter_mut().zip(&mut done) {
            *done += core::iter::from_fn(|| vsic.ring.poll()).count();
            while vsic.submit(&rig, request(Read, 1, 0, 512)) {}
        }
        rig.run();
        rig.drive().work(8);
        rig.now += SECOND / 1000;
    }
    assert!(done[0].abs_diff(done[1..5].iter().sum()) < 100, "{done:?}");
    assert!((done[5] + done[6]).abs_diff(1000) < 50 && done[5].abs_diff(done[6]) < 300, "{done:?}");
}

#[test]
fn a_silent_drive_ends_the_mediator() {
    let mut rig = Rig::new();
    rig.vsic(0, 0, vec![vsa(1, &[(2, 0, KIB)])]).submit(&rig, request(Read, 1, 0, 512));
    let deadline = rig.run();
    assert_eq!(rig.mediator.step(deadline), Err(Failure::SilentDrive));
}
