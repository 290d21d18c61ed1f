apiVersion: v2
name: shop
description: A web shop, and the mailer that sends its receipts
version: 1.0.0
