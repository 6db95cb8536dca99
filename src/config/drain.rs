//! The `drain` section.

use std::time::Duration;

use super::field::Field;
use super::notes::Notes;
use super::{Draining, duration};
use crate::model::Problem;

/// systemd forces a shutdown's end after 30 minutes, and the guests need their share.
const LONGEST: Duration = Duration::from_secs(15 * 60);

pub fn read(section: &Field, notes: &mut Notes) -> Result<Draining, Problem> {
    let section = notes.table(section, &["on_shutdown", "on_maintenance", "timeout"])?;
    let field = section.get("timeout");
    let timeout = match field.text()? {
        "" => Draining::default().timeout,
        text => duration::parse(text).map_err(|why| field.locate(why))?,
    };
    if timeout.is_zero() || timeout > LONGEST {
        return Err(field.problem(
            "is out of range",
            "write a time above 0 and up to 15m, such as 3m",
        ));
    }
    Ok(Draining {
        on_shutdown: section.get("on_shutdown").boolean(false)?,
        on_maintenance: section.get("on_maintenance").boolean(false)?,
        timeout,
    })
}
