//! Grants, capabilities, filters and the VSA table.

#![no_std]
