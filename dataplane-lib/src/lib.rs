//! The native API of Arrakis.
