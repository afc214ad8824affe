//! The library's lower edge: the calls of [`arrakis_abi::call`], typed.

mod calls;
mod control;

pub use calls::{console_read, console_write, map, ring, syscall, unmap, wait};
pub use control::{
    OwnedHandle, assign_filter, assign_vsa, control, create_doorbell, create_filter, create_memory,
    create_vnic, create_vsic, grant, pin_memory,
};
pub(crate) use control::{acquire_vsa, resize_vsa};
