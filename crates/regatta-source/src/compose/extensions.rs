//! Reads the keys that Compose has no word for: `x-ports`, `x-caddy`, `x-machines` and `x-pre_deploy`.

use std::path::Path;

use regatta_core::compose::{ingress_network, is_published};
use regatta_core::object::{entries, items, text};
use regatta_core::origin::Origin;
use regatta_core::path::{FieldPath, plain};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

const PORT_FORMS: &str =
    "write [HOSTNAME:]PORT/http or /https, or HOST_PORT:PORT/tcp@host or /udp@host";
const HOOK_KEYS: [&str; 5] = ["command", "environment", "privileged", "timeout", "user"];

pub(super) struct Context<'a> {
    pub app: &'a str,
    pub service: &'a str,
    pub domain: Option<&'a str>,
    pub folder: &'a Path,
    pub origin: &'a Origin,
}

/// Other `x-` keys are the file's own, and mean nothing to any program.
pub(super) fn add(service: &mut Value, written: &Value, context: &Context) -> Result<()> {
    if let Some(fields) = service.as_object_mut() {
        fields.retain(|key, _| !key.starts_with("x-"));
    }
    let read = |(key, value): (&String, &Value)| {
        let result = match key.as_str() {
            "x-ports" => list(value)
                .iter()
                .try_for_each(|port| add_port(service, port, context)),
            "x-caddy" => caddy(value, context.folder).map(|config| service[key] = config.into()),
            "x-machines" => {
                let names = list(value);
                service[key] = names
                    .iter()
                    .flat_map(|names| names.split(','))
                    .map(str::trim)
                    .collect();
                Ok(())
            }
            "x-pre_deploy" => hook(value).map(|hook| service[key] = hook),
            _ => Ok(()),
        };
        result.err().map(|error| {
            error
                .context(format!("`{key}`"))
                .at(context.origin.within(&FieldPath::of(&[key])).place())
        })
    };
    Error::all(
        entries(written)
            .filter(|(_, value)| !value.is_null())
            .filter_map(read),
    )?;
    if is_published(service) {
        if service.get("network_mode").is_some() {
            return Err(
                Error::new("the proxy cannot reach a service that has a `network_mode`")
                    .hint("remove one of the two"),
            );
        }
        service["networks"][ingress_network(context.app)] = json!({"priority": i32::MIN});
    }
    Ok(())
}

fn list(value: &Value) -> Vec<String> {
    if value.is_array() {
        items(value).iter().map(plain).collect()
    } else {
        vec![plain(value)]
    }
}

fn add_port(service: &mut Value, written: &str, context: &Context) -> Result<()> {
    let malformed = || Error::new(format!("`{written}` is not a port")).hint(PORT_FORMS);
    let number = |text: &str| {
        text.parse::<u16>()
            .ok()
            .filter(|port| *port > 0)
            .ok_or_else(malformed)
    };
    let on_host = written.strip_suffix("@host");
    let rest = on_host.unwrap_or(written);
    let (rest, protocol) = rest
        .rsplit_once('/')
        .unwrap_or((rest, if on_host.is_some() { "tcp" } else { "https" }));
    let (front, target) = rest.rsplit_once(':').unwrap_or(("", rest));
    let (target, protocol) = (number(target)?, protocol.to_lowercase());

    let (key, entry) = match (protocol.as_str(), on_host) {
        ("tcp" | "udp", Some(_)) => {
            let (address, published) = front.rsplit_once(':').unwrap_or(("", front));
            let mut port = json!({
                "mode": "host",
                "target": target,
                "published": number(published)?.to_string(),
                "protocol": protocol,
            });
            if !address.is_empty() {
                port["host_ip"] = address.trim_matches(['[', ']']).into();
            }
            ("ports", port)
        }
        ("http" | "https", None) => {
            let hostname = match (front, context.domain) {
                ("", Some(domain)) => format!("{}.{domain}", context.service),
                ("", None) => {
                    return Err(Error::new(format!("`{written}` has no hostname"))
                        .hint("write HOSTNAME:PORT, or pass --domain"));
                }
                (hostname, _) => hostname.to_owned(),
            };
            let is_label = |label: &str| {
                !label.is_empty()
                    && label
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            };
            if !hostname.trim_start_matches("*.").split('.').all(is_label) {
                return Err(Error::new(format!("`{hostname}` is not a hostname")).hint(PORT_FORMS));
            }
            (
                "x-ports",
                format!("{}:{target}/{protocol}", hostname.to_lowercase()).into(),
            )
        }
        _ => return Err(malformed()),
    };
    service[key] = items(&service[key])
        .iter()
        .cloned()
        .chain([entry])
        .collect();
    Ok(())
}

/// The text itself, or the name of a file that has it.
fn caddy(value: &Value, folder: &Path) -> Result<String> {
    let written = value
        .as_str()
        .or(value["config"].as_str())
        .ok_or_else(|| Error::new("it must be a Caddyfile, or the name of one"))?;
    if written.contains(['\n', '{']) {
        return Ok(written.trim().to_owned());
    }
    let bytes = crate::bounds::read(&folder.join(written))
        .map_err(|error| Error::new(format!("cannot read {written}: {error}")))?;
    let config = crate::text::decode(written, &bytes)?;
    Ok(config.replace("\r\n", "\n").trim().to_owned())
}

fn hook(value: &Value) -> Result<Value> {
    if let Some((key, _)) = entries(value).find(|(key, _)| !HOOK_KEYS.contains(&key.as_str())) {
        return Err(Error::new(format!("`{key}` is not supported"))
            .hint(format!("it takes {}", HOOK_KEYS.join(", "))));
    }
    let command = match &value["command"] {
        Value::String(line) => shlex::split(line),
        Value::Array(words) => Some(words.iter().map(plain).collect()),
        _ => None,
    };
    let command = command
        .filter(|words| !words.is_empty())
        .ok_or_else(|| Error::new("it needs a `command`"))?;
    let listed = items(&value["environment"])
        .iter()
        .filter_map(|entry| text(entry).split_once('='));
    let mapped = entries(&value["environment"])
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.clone(), plain(value)));
    let mut hook = value.clone();
    hook["environment"] = listed
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .chain(mapped)
        .collect();
    hook["command"] = command.into();
    Ok(hook)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports(ports: &[&str]) -> Result<Value> {
        let origin = Origin::named("test");
        let context = Context {
            app: "shop",
            service: "web",
            domain: Some("example.com"),
            folder: Path::new("."),
            origin: &origin,
        };
        let mut service = json!({});
        add(&mut service, &json!({"x-ports": ports}), &context).map(|()| service)
    }

    #[test]
    fn routes_get_a_hostname_and_host_ports_become_plain_ones() {
        let service = ports(&["80/http", "Shop.test:8080", "[::1]:53:5353/udp@host"]).unwrap();
        assert_eq!(
            service["x-ports"],
            json!(["web.example.com:80/http", "shop.test:8080/https"])
        );
        assert_eq!(
            service["ports"],
            json!([{
                "mode": "host", "host_ip": "::1", "published": "53",
                "target": 5353, "protocol": "udp",
            }])
        );
    }

    #[test]
    fn text_that_would_be_more_than_a_hostname_in_a_caddyfile_is_refused() {
        for port in [
            "a { respond }:80/http",
            "a,b:80",
            "80/tcp",
            "0/http",
            "80@host",
        ] {
            assert!(ports(&[port]).is_err(), "{port}");
        }
    }

    #[test]
    fn any_route_reads_back_from_its_settled_form() {
        let origin = Origin::named("compose.yaml");
        let context = Context {
            app: "shop",
            service: "web",
            domain: Some("example.com"),
            folder: Path::new(""),
            origin: &origin,
        };
        let settled = |written: &str| {
            let mut service = json!({});
            add_port(&mut service, written, &context)
                .ok()
                .map(|()| service)
        };
        let valid = ["*.Shop.test:8080/HTTP", "80", "[::1]:53:5353/udp@host"];
        regatta_fuzz::mutate(&valid, |written| {
            let Some(service) = settled(written) else {
                return;
            };
            if let Some(route) = service["x-ports"][0].as_str() {
                // It goes into a Caddyfile as it is.
                assert!(!route.contains([' ', '\n', '{', '}', '"']));
                assert_eq!(settled(route).as_ref(), Some(&service));
            }
        });
    }
}
