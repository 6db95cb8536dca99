//! `make bench`: measures a controller binary beside its baselines, and prints Markdown tables.
//! `docs/performance.md` has the method.

mod churn;
mod floor;
mod handover;
mod joins;
mod reactions;
mod scale;
mod stage;
mod usage;

use std::path::Path;
use std::time::Duration;

type Part = (&'static str, fn(&Path));

const PARTS: [Part; 6] = [
    ("size", size),
    ("joins", joins::measure),
    ("scale", scale::measure),
    ("churn", churn::measure),
    ("handover", handover::measure),
    ("reactions", reactions::measure),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let names = PARTS.map(|(name, _)| name);
    let known = |(_, only): &(&String, &[String])| only.iter().all(|part| names.contains(&&**part));
    let Some((binary, only)) = arguments.split_first().filter(known) else {
        eprintln!("usage: bench CONTROLLER [{}]...", names.join("|"));
        std::process::exit(2);
    };
    println!("{binary} on {}", usage::hardware());
    for (name, measure) in PARTS {
        if only.is_empty() || only.iter().any(|part| part == name) {
            measure(Path::new(binary));
        }
    }
}

fn size(binary: &Path) {
    let bytes = std::fs::metadata(binary)
        .expect("the controller's binary")
        .len();
    println!("\nBinary: {:.2} MiB", bytes as f64 / f64::from(1 << 20));
}

fn table(columns: &[&str]) {
    println!(
        "\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

fn spread(name: &str, samples: Vec<Duration>) {
    let worst = *samples.iter().max().unwrap();
    row(&[name.into(), time(median(samples)), time(worst)]);
}

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.1} s"),
    }
}

fn ratio(measured: Duration, baseline: Duration) -> String {
    format!("{:.2}", measured.div_duration_f64(baseline))
}
