//! What a process costs, from `/proc`.

use std::fs;
use std::time::Duration;

pub struct Usage {
    pub resident_mib: f64,
    pub peak_mib: f64,
    pub threads: u64,
    pub open_files: usize,
    /// Of all threads, in steps of 10 ms.
    pub cpu: Duration,
    /// Exact, but only of the threads that still live.
    pub fine_cpu: Duration,
}

pub fn of(pid: u32) -> Usage {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let schedules =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Usage {
        resident_mib: number(field(&status, "VmRSS")) as f64 / 1024.0,
        peak_mib: number(field(&status, "VmHWM")) as f64 / 1024.0,
        threads: number(field(&status, "Threads")),
        open_files: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
        cpu: Duration::from_millis(user_and_system.map(number).sum::<u64>() * 10),
        fine_cpu: Duration::from_nanos(schedules.map(|text| number(&text)).sum()),
    }
}

pub fn hardware() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let memory = number(field(
        &fs::read_to_string("/proc/meminfo").unwrap(),
        "MemTotal",
    ));
    let cores = std::thread::available_parallelism().unwrap();
    format!(
        "{cores} cores of {}, {} GiB",
        field(&cpus, "model name"),
        memory.div_ceil(1 << 20)
    )
}

fn field<'a>(text: &'a str, name: &str) -> &'a str {
    let line = text.lines().find(|line| line.starts_with(name));
    line.and_then(|line| line.split_once(':'))
        .map_or("", |(_, value)| value.trim())
}

fn number(text: &str) -> u64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}
