# Every supported key that the lab can run, in few containers.
services:
  process:
    image: lab/web:1
    platform: linux/amd64
    pull_policy: never
    container_name: NS-named
    entrypoint: [sh, -c]
    command:
      - |
        trap 'exit 0' USR1
        sleep 600 & wait $$!
    environment: {PLAIN: a b, EMPTY: "", NUMBER: 1, PASSED_THROUGH: null}
    env_file: process.env
    labels: {team: shop}
    label_file: process.labels
    user: "1000:1000"
    group_add: [44]
    working_dir: /tmp
    hostname: inner
    domainname: example.test
    stdin_open: true
    tty: true
    init: true
    stop_signal: SIGUSR1
    stop_grace_period: 1m1s
    restart: on-failure:3
    read_only: true
    cap_add: [NET_ADMIN]
    cap_drop: [CHOWN]
    security_opt: [no-new-privileges:true, seccomp=unconfined, systempaths=unconfined]
    sysctls: {net.core.somaxconn: 1024}
    ulimits: {nofile: {soft: 1000, hard: 2000}, msgqueue: 4096, core: 0}
    runtime: runc
    isolation: default
    cgroup: private
    ipc: shareable
    userns_mode: host
    logging: {driver: json-file, options: {max-size: 1m}}
    healthcheck:
      {test: "true", interval: 200ms, timeout: 1m30s, retries: 7, start_period: 1.5s}
    scale: 1

  limited:
    image: lab/web:1
    cpus: 0.55
    cpu_shares: 512
    cpu_count: 1
    cpuset: "0"
    mem_limit: 64m
    mem_reservation: 32m
    memswap_limit: 96m
    mem_swappiness: 10
    oom_kill_disable: true
    oom_score_adj: 100
    pids_limit: 50
    shm_size: 16m
    blkio_config:
      device_read_bps: [{path: /dev/loop0, rate: 1mb}]
      device_write_iops: [{path: /dev/loop0, rate: 30}]
    devices: ["/dev/zero:/dev/nothing:r"]
    device_cgroup_rules: ["c 1:3 mr"]
    restart: unless-stopped
    network_mode: none
    uts: host
    volumes:
      - {type: tmpfs, target: /temporary, tmpfs: {size: 1m, mode: 0755}}
    healthcheck: {disable: true}

  deployed:
    image: lab/web:1
    network_mode: service:connected
    pid: service:connected
    ipc: service:process
    volumes_from: [mounted]
    deploy:
      mode: replicated
      replicas: 1
      labels: {tier: back}
      placement: {constraints: [node.platform.os == linux]}
      update_config: {order: stop-first}
      restart_policy: {condition: on-failure, max_attempts: 2}
      resources:
        limits: {cpus: "0.25", memory: 48m, pids: 40}
        reservations: {memory: 16m}

  connected:
    image: lab/web:1
    cpu_period: 50000
    cpu_quota: 25000
    depends_on: [process]
    links: ["process:other-name"]
    dns: [127.0.0.53]
    dns_opt: [ndots:2]
    dns_search: [example.test]
    extra_hosts: ["four=192.0.2.1", "six=::1"]
    expose: [7000, 7001/udp, 7010-7012]
    ports:
      - 8080
      - 127.0.0.1:18081:8081/udp
      - 18090-18095:8090
      - {name: web, target: 8082, published: 18082, mode: host, app_protocol: http}
    mac_address: 02:42:ac:11:00:77
    networks:
      default:
        aliases: [also]
      fixed:
        priority: 10
        ipv4_address: 10.199.7.9
        ipv6_address: fd00:199::9
        link_local_ips: [169.254.7.9]
        driver_opts: {note: mine}
      closed:
      outside:

  mounted:
    image: lab/web:1
    tmpfs: [/run, "/scratch:size=1m,mode=1777"]
    volumes:
      - data:/data
      - memory:/memory:ro
      - outside:/outside
      - ./made:/made:z
      - {type: bind, source: ., target: /project, read_only: true, bind: {propagation: rprivate}}
      - type: bind
        source: .
        target: /strict
        consistency: cached
        bind: {create_host_path: false}
      - {type: volume, source: data, target: /uncopied, volume: {nocopy: true}}
      - {type: volume, target: /anonymous, volume: {nocopy: true}}

networks:
  fixed:
    driver: bridge
    driver_opts: {com.docker.network.driver.mtu: 1400}
    attachable: true
    enable_ipv6: true
    labels: {subnet: fixed}
    ipam:
      driver: default
      config:
        - subnet: 10.199.7.0/24
          ip_range: 10.199.7.128/25
          gateway: 10.199.7.254
          aux_addresses: {printer: 10.199.7.5}
        - subnet: fd00:199::/64
  closed:
    name: NS-closed
    internal: true
  outside:
    name: NS-outer
    external: true

volumes:
  data:
    labels: {team: shop}
  memory:
    driver: local
    driver_opts: {type: tmpfs, device: tmpfs}
  outside:
    name: NS-outside
    external: true
