services:
  web:
    image: lab/web:1
    environment:
      LOG_LEVEL: debug
    # Published through Caddy, which lets a new container start beside the old one.
    x-ports:
      - shop.test:8080/http
    depends_on:
      - stock
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]
      interval: 1s

  stock:
    image: lab/web:busy
    volumes:
      - stock:/data

volumes:
  stock:
