//! The API server: Nodes, Events and the Lease. Every request has a deadline.

mod api;
mod cluster_names;
mod election;
mod error;
mod events;
mod follow;
mod health;
pub mod kubeconfig;
mod lease;
mod login;
mod nodes;
mod pods;
mod rights;
mod signing_requests;
mod slim;
mod term;
mod transport;
mod wire;
mod x509;

pub use api::Api;
pub use election::{Elector, IDENTITY_MARK};
pub use error::{ApiError, CHECK_SERVER, Rule, patiently};
pub use follow::Watched;
pub use health::Health;
pub use lease::{LeaseClient, Note, holder};
pub use login::client_certificate;
pub use term::Term;
