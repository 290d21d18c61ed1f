//! No route and no Caddyfile makes the proxy's parsers panic or hang.

use regatta_core::compose::{API_VERSION, SERVICE};
use regatta_core::object::Object;
use regatta_core::origin::Origin;
use regatta_fuzz::mutate;
use serde_json::json;

use super::{Config, abridged, sites};
use crate::service::Service;

#[test]
fn every_upstream_is_in_the_caddyfile() {
    let valid = [
        "shop.test:8080/https",
        "http://a.test:81/x, b.test {\n\treverse_proxy {{upstreams \"api\" 80}}\n\t# {{.Name}}\n}",
    ];
    mutate(&valid, |text| {
        let body = json!({
            "apiVersion": API_VERSION, "kind": SERVICE, "metadata": {"name": "web"},
            "x-ports": [text], "x-caddy": text,
        });
        let service = Service::from(Object::new(body, Origin::named("compose.yaml")).unwrap());
        let mut config = Config::default();
        if config.add("shop", &service, &|_| Some(1)).is_ok() {
            assert!(
                config
                    .upstreams
                    .keys()
                    .all(|key| config.caddyfile().contains(key))
            );
        }
        abridged(&config.caddyfile());
        sites::of(&config.caddyfile());
    });
}
