use dataplane_lib::*;

#[test]
fn every_way_in_says_that_it_needs_arrakis() {
    assert_eq!(create_vnic().unwrap_err(), Error::NotOnArrakis);
    assert_eq!(create_filter(Flags::RECEIVE, &[], &[]).unwrap_err(), Error::NotOnArrakis);
    assert_eq!(create_vsic().unwrap_err(), Error::NotOnArrakis);
    assert_eq!(acquire_vsa("data").unwrap_err(), Error::NotOnArrakis);
}
