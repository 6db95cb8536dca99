//! The API's answers, with its checks in Proxmox's order: authentication, route, permission,
//! forwarding, parameters, handler.

mod cluster;
mod guest;
mod ha;
mod manager;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::access::Caller;
use super::http::{API_ROOT, Reply, Request, unescape};
use super::state::{Host, Replica, State};
use super::{Pmxcfs, Profile, TOKEN_ID, USER};

/// Either side is sent; `Err` only lets a check end the call with `?`.
type Outcome = Result<Reply, Reply>;

/// An authenticated request, as one host sees it.
#[derive(Clone, Copy)]
struct Call<'a> {
    state: &'a State,
    host: &'a Host,
    caller: Caller,
    method: &'a str,
    path: &'a str,
    parameters: &'a BTreeMap<String, String>,
    /// Whether pmxcfs failed to give the guest list.
    no_guests: bool,
}

pub(super) fn answer(state: &mut State, host: &str, request: &Request) -> Reply {
    state.follow_real_time();
    try_answer(state, host, request).unwrap_or_else(|error| error)
}

fn try_answer(state: &mut State, host: &str, request: &Request) -> Outcome {
    let (path, parameters) = (request.path(), request.parameters());
    if request.headers.contains_key("transfer-encoding") {
        return Err(Reply::new(
            501,
            "chunked transfer encoding not supported",
            "",
        ));
    }
    if !request.target.starts_with(API_ROOT) {
        return Err(Reply::new(500, &format!("no such file '{path}'"), ""));
    }
    check_pmxcfs(state, state.host(host))?;
    if request.method == "POST" && path == "/access/ticket" {
        return log_in(state, host, &parameters);
    }
    let caller = authenticate(state, state.host(host), request)?;

    let receiver = state.host_mut(host);
    let racing = receiver
        .racing_restart
        .extract_if(.., |call| *call == path)
        .count();
    let no_guests = racing > 0 || receiver.pmxcfs == Pmxcfs::NoGuests;
    let listing = (path == "/cluster/resources" && !no_guests)
        .then(|| format!("{host} {caller:?} {} {parameters:?}", request.method));
    if let Some(cached) = listing.as_ref().and_then(|key| state.listings.get(key)) {
        return Ok(cached.clone());
    }
    let reply = route(Call {
        state,
        host: state.host(host),
        caller,
        method: &request.method,
        path: &path,
        parameters: &parameters,
        no_guests,
    })?;
    if let Some(key) = listing {
        state.listings.insert(key, reply.clone());
    }
    Ok(reply)
}

fn route(call: Call) -> Outcome {
    let segments: Vec<_> = call.path.split('/').filter(|s| !s.is_empty()).collect();
    match (call.method, segments.as_slice()) {
        ("GET", ["version"]) => version(call),
        ("GET", ["access", "permissions"]) => permissions(call),
        ("GET", ["access", "users"]) => users(call),
        ("GET", ["cluster", "resources"]) => cluster::resources(call),
        ("GET", ["cluster", "nextid"]) => cluster::next_id(call),
        ("GET", ["cluster", "tasks"]) => cluster::tasks(call),
        ("GET", ["cluster", "status"]) => cluster::status(call),
        ("GET", ["cluster", "ha", "status", "current"]) => ha::status(call),
        ("GET", ["cluster", "ha", "status", "manager_status"]) => manager::status(call),
        ("GET", ["cluster", "ha", "groups"]) => ha::groups(call),
        ("GET", ["cluster", "ha", "rules"]) => ha::rules(call),
        ("GET", ["cluster", "ha", "resources"]) => ha::resources(call),
        ("GET", ["nodes", node, kind, vmid, rest @ ..]) => {
            guest::route(call, node, kind, vmid, rest)
        }
        _ => Err(call.not_implemented()),
    }
}

fn check_pmxcfs(state: &State, host: &Host) -> Result<(), Reply> {
    if host.pmxcfs == Pmxcfs::Down {
        let reason = "RPCEnvironment init request failed: Unable to load access control list: \
                      Connection refused";
        return Err(Reply::new(500, reason, "").after(state.error_delay));
    }
    Ok(())
}

fn authenticate(state: &State, host: &Host, request: &Request) -> Result<Caller, Reply> {
    let token = request.headers.get("authorization");
    let token = token.and_then(|value| value.strip_prefix("PVEAPIToken="));
    let cookies = request.headers.get("cookie").map_or("", String::as_str);
    let ticket = cookies
        .split(';')
        .find_map(|c| c.trim().strip_prefix("PVEAuthCookie="));
    let reason = match (token, ticket.map(unescape)) {
        (Some(token), _) if state.access.accepts_token(token) => return Ok(Caller::Token),
        (None, Some(ticket)) if state.access.accepts_ticket(&ticket, state.now) => {
            return Ok(Caller::User);
        }
        (None, None) => "No ticket",
        (Some(_), _) if host.profile == Profile::Pve7 => "invalid token value!",
        _ => "Authentication failed!",
    };
    Err(Reply::new(401, reason, "").after(state.error_delay))
}

fn log_in(state: &mut State, host: &str, form: &BTreeMap<String, String>) -> Outcome {
    let field = |name| form.get(name).map_or("", String::as_str);
    let user = match field("realm") {
        realm if realm.is_empty() || field("username").contains('@') => field("username").into(),
        realm => format!("{}@{realm}", field("username")),
    };
    let Some(ticket) = state.access.log_in(&user, field("password"), state.now) else {
        let refusal = Reply::error(
            state.host(host).profile,
            401,
            "authentication failure",
            None,
        );
        return Err(refusal.after(state.error_delay));
    };
    Ok(Reply::data(json!({
        "username": user, "ticket": ticket, "CSRFPreventionToken": "00000000:unused", "cap": {},
    })))
}

fn version(call: Call) -> Outcome {
    call.allow(&[])?;
    let (release, patch) = match call.host.profile {
        Profile::Pve7 => ("7.4", "-20"),
        Profile::Pve8 => ("8.4", ".1"),
        Profile::Pve9 => ("9.2", ".3"),
    };
    let version = format!("{release}{patch}");
    Ok(Reply::data(
        json!({ "version": version, "release": release, "repoid": "5f3e9c01" }),
    ))
}

/// A token sees no user, not even its own, without `Sys.Audit`.
fn users(call: Call) -> Outcome {
    call.allow(&["full"])?;
    let token = TOKEN_ID.split_once('!').map(|(_, name)| name);
    let user = json!({"userid": USER, "expire": 0, "tokens": [{"tokenid": token, "expire": 0}]});
    let visible = call.holds("/access", "Sys.Audit").then_some(user);
    Ok(Reply::data(Value::from_iter(visible)))
}

fn permissions(call: Call) -> Outcome {
    call.allow(&["path"])?;
    let held_on = |path: &str| -> Map<String, Value> {
        let access = &call.state.access;
        let privileges = access.privileges().into_iter();
        privileges
            .filter(|privilege| call.holds(path, privilege))
            .map(|held| {
                (
                    held.into(),
                    flag(access.holds(call.caller, path, None, held)),
                )
            })
            .collect()
    };
    if let Some(path) = call.parameter("path") {
        return Ok(Reply::data(json!({ path: held_on(path) })));
    }
    let roots = ["/", "/access", "/nodes", "/pool", "/storage", "/vms"];
    let mut paths: BTreeSet<String> = roots.map(String::from).into();
    paths.extend(call.state.access.paths().cloned());
    if paths.iter().any(|path| path.starts_with("/pool/")) {
        let pooled = call.replica().guests.values().filter(|g| g.pool.is_some());
        paths.extend(pooled.map(|guest| format!("/vms/{}", guest.vmid)));
    }
    let all = paths.into_iter().map(|path| (held_on(&path), path));
    let granted = all.filter(|(held, _)| !held.is_empty());
    Ok(Reply::data(Map::from_iter(
        granted.map(|(held, path)| (path, held.into())),
    )))
}

fn flag(value: bool) -> Value {
    u8::from(value).into()
}

impl<'a> Call<'a> {
    fn replica(&self) -> &'a Replica {
        self.state.replica(self.host)
    }

    fn parameter(&self, name: &str) -> Option<&'a str> {
        self.parameters.get(name).map(String::as_str)
    }

    fn holds(&self, path: &str, privilege: &str) -> bool {
        let exists_in_version = match privilege {
            "VM.Monitor" => self.host.profile < Profile::Pve9,
            _ => self.host.profile == Profile::Pve9 || !privilege.starts_with("VM.GuestAgent."),
        };
        let vmid = path.strip_prefix("/vms/").and_then(|id| id.parse().ok());
        let pool = vmid.and_then(|vmid| self.replica().guests.get(&vmid)?.pool.as_deref());
        exists_in_version && self.state.access.holds(self.caller, path, pool, privilege)
    }

    /// Any one of the privileges is enough.
    fn require(&self, path: &str, privileges: &[&str]) -> Result<(), Reply> {
        if privileges
            .iter()
            .any(|privilege| self.holds(path, privilege))
        {
            return Ok(());
        }
        let privileges = privileges.join("|");
        Err(self.error(
            403,
            &format!("Permission check failed ({path}, {privileges})"),
        ))
    }

    /// Refuses any other parameter.
    fn allow(&self, known: &[&str]) -> Result<(), Reply> {
        let unknown = self
            .parameters
            .keys()
            .find(|key| !known.contains(&key.as_str()));
        let problem = "property is not defined in schema and the schema does not allow \
                       additional properties";
        unknown.map_or(Ok(()), |key| Err(self.bad_parameter(key, problem)))
    }

    fn vmid(&self, text: &str) -> Result<u32, Reply> {
        let Ok(number) = text.parse::<i64>() else {
            let problem = format!("type check ('integer') failed - got '{text}'");
            return Err(self.bad_parameter("vmid", &problem));
        };
        let vmid = u32::try_from(number).ok();
        let vmid = vmid.filter(|id| (100..=999_999_999).contains(id));
        let problem = "invalid format - value does not look like a valid VM ID\n";
        vmid.ok_or_else(|| self.bad_parameter("vmid", problem))
    }

    fn bad_parameter(&self, name: &str, problem: &str) -> Reply {
        let errors = Some(json!({ name: problem }));
        Reply::error(
            self.host.profile,
            400,
            "Parameter verification failed.",
            errors,
        )
    }

    fn not_implemented(&self) -> Reply {
        self.error(
            501,
            &format!("Method '{} {}' not implemented", self.method, self.path),
        )
    }

    fn error(&self, status: u16, message: &str) -> Reply {
        Reply::error(self.host.profile, status, message, None)
    }
}
