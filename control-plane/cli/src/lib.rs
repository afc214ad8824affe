//! The arrakis command.
