//! What a Node gets when it joins, and how that is kept true.

mod addresses;
mod go_controller;
mod guests;
mod initialise;
mod interfaces;
mod labels;
mod marks;
mod requests;
mod zones;
