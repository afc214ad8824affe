//! A neighbour misbehaves in every way that we know of, beside a Redis under load.
//!
//! With `-- --nocapture`, each case prints what was tried and how long Redis's client had to wait.

mod direct;
mod mediated;
mod siege;
