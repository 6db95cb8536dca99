//! How the emptying of a Node stands, in words.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::emptying::{Emptying, Fate, SLACK, Stage};
use crate::model::{EventReason, Notice, Owner, PodView, Problem, Ready};

/// Of Pods in one sentence, and of sentences about one Node.
const MOST_NAMED: usize = 3;

impl Fate {
    /// Follows the Pod's name.
    pub fn describe(&self, pod: &PodView) -> String {
        match self {
            Self::Due => "not seen evicted yet".into(),
            Self::Last => "to go last, as it is system-node-critical".into(),
            Self::NoRoom => "kept back, as no other Node would take it".into(),
            Self::Refused(why) => match budget_in(why) {
                Some(budget) if pod.owner == Owner::Nobody => {
                    format!("guarded by budget {budget}, with no controller to replace it")
                }
                Some(budget) => format!("blocked by budget {budget}"),
                None => format!("refused: {why}"),
            },
            Self::Ending => "ending".into(),
            Self::Overdue => "stuck in Terminating".into(),
            Self::Unattended => "given up on, as the kubelet is silent".into(),
            Self::Stays if pod.owner == Owner::Nobody => {
                "left, as no controller would replace it".into()
            }
            Self::Stays => "left, as its controller puts it back here".into(),
            Self::Gone => "gone".into(),
        }
    }

    /// `None` where nothing holds the Pod up.
    fn remedy(&self, pod: &PodView) -> Option<String> {
        let (name, namespace) = (&pod.name, &pod.namespace);
        Some(match self {
            Self::NoRoom => "uncordon a Node whose taints it tolerates".into(),
            Self::Refused(why) if !why.to_lowercase().contains("budget") => {
                "check the API server, and its admission webhooks".into()
            }
            Self::Refused(_) => format!("see `kubectl get pdb -n {namespace}`"),
            Self::Overdue => format!("see `kubectl describe pod -n {namespace} {name}`"),
            _ => return None,
        })
    }
}

fn budget_in(refusal: &str) -> Option<&str> {
    let (_, rest) = refusal.split_once("The disruption budget ")?;
    rest.split_whitespace().next()
}

impl Emptying {
    /// Whether it is more than a matter of time.
    pub fn is_held_up(&self) -> bool {
        !self.hindrances().is_empty()
    }

    /// Each kind of hindrance has one Event.
    fn hindrances(&self) -> Vec<&'static str> {
        match self.stage {
            Stage::Failing(_) if self.failures < 2 => {}
            Stage::Failing(_) | Stage::Denied(_) => return vec!["failure"],
            Stage::Detaching if self.emptied.is_some_and(|at| at.elapsed() > SLACK * 2) => {
                return vec!["volume"];
            }
            Stage::Uncordoned => return Vec::new(),
            _ => {}
        }
        let kinds = self.pods.iter().filter_map(|it| match it.fate {
            Fate::NoRoom => Some("room"),
            Fate::Refused(ref why) if budget_in(why).is_some() => Some("budget"),
            Fate::Refused(_) => Some("refusal"),
            Fate::Overdue => Some("overdue"),
            _ => None,
        });
        kinds.collect()
    }

    pub(super) fn news(&mut self) -> Option<Notice> {
        if self.stage == Stage::Empty {
            let is_news = self.said.is_news("drained", ());
            let left = self.by_fate(|fate| !fate.is_pending()).into_iter();
            let left = left.map(|problem| format!("; {}", problem.what));
            let mut text = format!("drained{}", String::from_iter(left));
            if self.node.ready == Ready::Unknown && self.node.has_volumes {
                text += "; its volumes stay attached, as the kubelet is silent";
            }
            return is_news.then(|| Notice::event(EventReason::Drained, text));
        }
        let mut kinds = self.hindrances();
        kinds.retain(|kind| self.said.is_news(kind, ()));
        if !kinds.is_empty() {
            self.said.forget("drained");
            return Some(self.blocked_notice("held up"));
        }
        let waits = self.stage == Stage::Detaching && self.said.is_news("detaching", ());
        waits.then(|| Notice::info("waiting for its volumes to be detached".into()))
    }

    pub(super) fn blocked_notice(&self, headline: &str) -> Notice {
        let problems = Vec::from_iter(self.in_the_way().iter().map(Problem::to_string));
        let text = format!("{headline}: {}", problems.join(". "));
        Notice::event(EventReason::DrainBlocked, text)
    }

    /// What keeps it from being drained. Empty only if it is.
    pub fn in_the_way(&self) -> Vec<Problem> {
        let pods = self.by_fate(Fate::is_pending);
        vec![match &self.stage {
            Stage::Empty => return Vec::new(),
            Stage::Failing(problem) | Stage::Denied(problem) => problem.clone(),
            Stage::Uncordoned => {
                Problem::without_fix("its drain was ended, as by an uncordon or a reboot")
            }
            _ if !pods.is_empty() => return pods,
            Stage::Detaching => Problem::new(
                format!("still attached: {}", named(&self.volumes)),
                "see `kubectl get volumeattachments`",
            ),
            _ => Problem::without_fix("it has not been seen empty yet"),
        }]
    }

    /// One for each fate, with those first that need somebody to act.
    fn by_fate(&self, is_wanted: impl Fn(&Fate) -> bool) -> Vec<Problem> {
        let mut groups = BTreeMap::<_, (Vec<_>, _)>::new();
        for it in self.pods.iter().filter(|it| is_wanted(&it.fate)) {
            let fix = it.fate.remedy(&it.pod);
            let fate = match &it.fate {
                Fate::Ending if self.dry_run && it.pod.grace.is_none() => &Fate::Due,
                fate => fate,
            };
            let key = (fix.is_none(), fate.describe(&it.pod));
            let (pods, _) = groups.entry(key).or_insert((Vec::new(), fix));
            pods.push(&it.pod);
        }
        let mut groups = groups.into_iter();
        let first = groups.by_ref().take(MOST_NAMED);
        let mut problems = Vec::from_iter(first.map(|((_, fate), (pods, fix))| Problem {
            what: format!("{}: {fate}", named(&pods)),
            fix,
        }));
        let rest = Vec::from_iter(groups.flat_map(|(_, (pods, _))| pods));
        if !rest.is_empty() {
            problems.push(Problem::without_fix(format!("also {}", named(&rest))));
        }
        problems
    }
}

fn named(items: &[impl Display]) -> String {
    let first = items.iter().take(MOST_NAMED).map(ToString::to_string);
    let first = Vec::from_iter(first).join(", ");
    match items.len().saturating_sub(MOST_NAMED) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
