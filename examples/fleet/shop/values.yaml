web:
  image: lab/web:1
  replicas: 1

# Only production sends mail.
mailer:
  enabled: false
  image: lab/web:busy
