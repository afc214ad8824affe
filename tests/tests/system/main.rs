//! Tests of the whole system, as its users meet it. Each module is one topic.

mod devices;
mod entry;
mod native;
