//! A POSIX file system that journals through Caladan.

#![no_std]
