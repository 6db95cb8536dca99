//! `make bench`: measures a controller binary beside its baselines, and prints Markdown tables.
//! `docs/internals/performance.md` has the method.

mod churn;
mod crowds;
mod drains;
mod floor;
mod handover;
mod joins;
mod observer;
mod reactions;
mod rest;
mod scale;
mod stage;
mod table;
mod usage;

use std::path::PathBuf;

use argh::FromArgs;

use stage::Contender;

type Part = (&'static str, fn(&Contender));

const PARTS: [Part; 10] = [
    ("size", size),
    ("joins", joins::measure),
    ("scale", scale::measure),
    ("bursts", scale::measure_under_conditions),
    ("churn", churn::measure),
    ("rest", rest::measure),
    ("crowds", crowds::measure),
    ("handover", handover::measure),
    ("reactions", reactions::measure),
    ("drains", drains::measure),
];

/// Measures a cloud controller manager.
#[derive(FromArgs)]
struct Arguments {
    /// its binary
    #[argh(positional)]
    controller: PathBuf,
    /// the parts to run; default: all
    #[argh(positional, from_str_fn(part))]
    parts: Vec<Part>,
    /// one more flag for the controller
    #[argh(option)]
    flag: Vec<String>,
    /// a number of Nodes for `scale`; default: 10, 100, 1000 and 5000
    #[argh(option)]
    nodes: Vec<u32>,
}

fn part(name: &str) -> Result<Part, String> {
    let part = PARTS.into_iter().find(|(its, _)| *its == name);
    part.ok_or_else(|| format!("choose from {}", PARTS.map(|(name, _)| name).join(" ")))
}

fn or_all<T: Clone>(chosen: Vec<T>, all: &[T]) -> Vec<T> {
    if chosen.is_empty() {
        all.to_vec()
    } else {
        chosen
    }
}

fn main() {
    let arguments: Arguments = argh::from_env();
    let contender = Contender {
        binary: arguments.controller,
        flags: arguments.flag,
        node_counts: or_all(arguments.nodes, &[10, 100, 1000, 5000]),
    };
    let (binary, flags) = (contender.binary.display(), contender.flags.join(" "));
    println!("{binary} {flags}\non {}", usage::hardware());
    for (_, measure) in or_all(arguments.parts, &PARTS) {
        measure(&contender);
    }
}

fn size(contender: &Contender) {
    let file = std::fs::metadata(&contender.binary).expect("the controller's binary");
    println!(
        "\nBinary: {:.2} MiB",
        file.len() as f64 / f64::from(1 << 20)
    );
}
