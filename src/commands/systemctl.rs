//! Questions to systemd.

use std::process::Command;
use std::time::Duration;

use tokio::task::spawn_blocking;

const DEADLINE: Duration = Duration::from_secs(10);

/// The word that it prints. Its exit status only repeats that.
pub async fn ask(arguments: &'static [&str]) -> Result<String, String> {
    let run = spawn_blocking(move || Command::new("systemctl").args(arguments).output());
    let Ok(Ok(output)) = tokio::time::timeout(DEADLINE, run).await else {
        return Err("systemctl does not answer".into());
    };
    let output = output.map_err(|error| format!("systemctl cannot be run: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    Some(text(&output.stdout))
        .filter(|word| !word.is_empty())
        .ok_or_else(|| format!("systemctl says: {}", text(&output.stderr)))
}
