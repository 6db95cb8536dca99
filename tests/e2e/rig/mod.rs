//! Tests of the test rig itself.

mod harness;
mod provisioning;
