//! What becomes of a Node whose guest stops or goes.

mod crowds;
mod dead_host;
mod deleted;
mod lives_on;
mod not_deleted;
mod out_of_service;
mod stop_and_destroy;
