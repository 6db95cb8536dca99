//! Markdown tables, and the figures in them.

use std::time::Duration;

pub fn table(columns: &[&str]) {
    let rule = "---|".repeat(columns.len());
    println!("\n| {} |\n|{rule}", columns.join(" | "));
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

pub fn spread(name: &str, samples: Vec<Duration>) {
    let worst = *samples.iter().max().unwrap();
    row(&[name.into(), time(median(samples)), time(worst)]);
}

pub fn median<T: Copy + Ord>(mut samples: Vec<T>) -> T {
    samples.sort();
    samples[samples.len() / 2]
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.1} s"),
    }
}

pub fn ratio(measured: Duration, baseline: Duration) -> String {
    format!("{:.2}", measured.div_duration_f64(baseline))
}
