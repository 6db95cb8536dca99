//! What the tests share. No test is in here.

pub mod labels;
pub mod site;
