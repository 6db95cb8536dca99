//! Where a drain's progress goes.

use sd_notify::NotifyState;
use tracing::{info, warn};

use crate::cli::Output;
use crate::commands::output;
use crate::model::Problem;
use crate::model::text::escape;

pub enum Voice {
    Command(Output),
    /// The journal and systemd's status line. With it comes the instance's name.
    Unit(Option<String>),
}

impl Voice {
    pub fn say(&self, text: &str) {
        self.speak(false, text);
    }

    pub fn warn(&self, text: &str) {
        self.speak(true, text);
    }

    pub fn speak(&self, is_warning: bool, text: &str) {
        match self {
            Self::Command(Output::Text) => output::print(&escape(text)),
            Self::Command(Output::Json) => {}
            Self::Unit(instance) => {
                let name = instance.as_deref();
                let prefix = name.map(|name| format!("instance {name}: "));
                let text = String::from_iter(prefix) + &Problem::advice_for(name, text);
                match is_warning {
                    true => warn!("{text}"),
                    false => info!("{text}"),
                }
                // The journal has the same words.
                let _ = sd_notify::notify(&[NotifyState::Status(&escape(&text))]);
            }
        }
    }
}
