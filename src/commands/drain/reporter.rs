//! Where a drain's news goes: to the terminal or the journal, and into Events.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::cli::Output;
use crate::commands::output;
use crate::commands::terminal::{Style, words_and_commands};
use crate::controller::drain::{Fate, Live, News};
use crate::kubernetes::{Api, Term};
use crate::model::text::escape;
use crate::model::{EventReason, Ready};

/// Even in a pipe.
const LONGEST_LINE: usize = 120;
const INDENT: &str = "    ";
/// For the last Events to be posted.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Reporter {
    /// `None` for the journal and systemd's status line.
    output: Option<Output>,
    dry_run: bool,
    /// Events are posted in the background, so that none holds up the drain.
    posts: Rc<RefCell<JoinSet<()>>>,
}

impl Reporter {
    pub fn new(output: Option<Output>, dry_run: bool) -> Self {
        Self {
            output,
            dry_run,
            posts: Rc::default(),
        }
    }

    /// The cluster behind `api`, whose news comes here. Each of its lines starts with `prefix`.
    pub fn cluster(&self, api: &Api, prefix: String) -> Live {
        let (reporter, events) = (self.clone(), api.clone());
        let listener = move |news: News| reporter.hear(&events, &prefix, news);
        Live::new(api, &Term::without_end(), listener)
    }

    fn hear(&self, api: &Api, prefix: &str, news: News) {
        match news {
            News::Pod(pod, fate) => {
                let fate = match fate {
                    Fate::Ending if self.dry_run && pod.grace.is_none() => {
                        "would be evicted".into()
                    }
                    Fate::Ending if pod.grace.is_none() => "evicted".into(),
                    _ if self.dry_run => format!("would be {}", fate.describe(pod)),
                    _ => fate.describe(pod),
                };
                self.say(&format!("{prefix}{}  {pod}  {fate}", pod.node));
            }
            News::Host(notice) if self.output == Some(Output::Json) => {
                complain(&format!("{prefix}{}", notice.message));
            }
            News::Host(notice) => {
                let mark = if notice.warning { "warning: " } else { "" };
                self.say(&format!("{prefix}{mark}{}", notice.message));
            }
            News::Node(node, notice) => {
                let (api, name, uid) = (api.clone(), node.name.clone(), node.uid.clone());
                match notice.event {
                    // Each Pod has had its line, and the summary has the rest.
                    Some(EventReason::DrainBlocked) => {}
                    Some(EventReason::Drained) if node.ready != Ready::Unknown => {
                        self.say(&format!("{prefix}{name}  drained"))
                    }
                    _ => self.line(
                        notice.warning,
                        &format!("{prefix}{name}  {}", notice.message),
                    ),
                }
                self.posts.borrow_mut().spawn(async move {
                    let term = Term::without_end();
                    api.post_event(&term, &name, &uid, &notice).await;
                });
            }
        }
    }

    pub fn say(&self, text: &str) {
        self.line(false, text);
    }

    pub fn line(&self, is_warning: bool, text: &str) {
        match self.output {
            Some(Output::Text) => output::print(&wrapped(Style::of_stdout(), text)),
            Some(Output::Json) => {}
            None => {
                match is_warning {
                    true => warn!("{text}"),
                    false => info!("{text}"),
                }
                // The journal has the same words.
                let _ = sd_notify::notify(&[NotifyState::Status(&escape(text))]);
            }
        }
    }

    pub async fn finish(&self) {
        let _ = tokio::time::timeout(FAREWELL, self.posts.take().join_all()).await;
    }
}

/// Writes to standard error.
pub fn complain(text: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{}", wrapped(Style::of_stderr(), text));
}

fn wrapped(style: Style, text: &str) -> String {
    // A command stays on one line, if it can.
    let words = match words_and_commands(text).all(|it| it.len() + INDENT.len() <= LONGEST_LINE) {
        true => textwrap::WordSeparator::Custom(words_and_commands),
        false => textwrap::WordSeparator::AsciiSpace,
    };
    let options = textwrap::Options::new(LONGEST_LINE).subsequent_indent(INDENT);
    let options = options.word_separator(words);
    match style.is_terminal() {
        true => style.paragraph(INDENT.len(), text).trim_start().into(),
        false => textwrap::fill(
            &escape(text),
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        ),
    }
}
