# A shop's traffic through ruby-stomp, for test_stomp_clients.py.
# Usage: ruby stomp_shop.rb PORT VERSION
require 'stomp'

PORT = Integer(ARGV.fetch(0))
VERSION = ARGV.fetch(1)
EVERY_BYTE = (0..255).to_a.pack('C*') * 400

def expect(got, wanted)
  raise "got #{got.inspect[0, 200]}, wanted #{wanted.inspect[0, 200]}" unless got == wanted
end

# Without further headers the library speaks 1.0, as older applications do.
def connect(headers = {})
  if VERSION != '1.0'
    headers = headers.merge('accept-version': VERSION, host: '/', 'heart-beat': '30000,30000')
  end
  host = { login: 'guest', passcode: 'guest', host: '127.0.0.1', port: PORT }
  client = Stomp::Client.new(hosts: [host], reliable: false, connect_headers: headers)
  expect(client.protocol, VERSION)
  client
end

# Calls the library with a block for the receipt, and waits for that.
def confirmed(client, method, *arguments)
  receipts = Queue.new
  client.public_send(method, *arguments) { |receipt| receipts << receipt }
  receipts.pop
end

# SUBSCRIBE takes no such block, so a later receipt stands for it.
def catch_up(client)
  confirmed(client, :publish, '/topic/unheard', '')
end

def subscribe(client, destination, headers = {})
  inbox = Queue.new
  client.subscribe(destination, headers) { |message| inbox << message }
  catch_up(client)
  inbox
end

def leave(client)
  catch_up(client)
  client.close
end

def orders_are_billed_once
  orders = "/queue/orders.#{VERSION}"
  note = VERSION == '1.0' ? 'at 12:30' : "at 12:30 in C:\\dir\nline"
  shop = connect
  invoices = subscribe(shop, "/queue/invoices.#{VERSION}")
  { 'dropped' => :abort, 'basket' => :commit }.each do |name, ending|
    shop.begin(name)
    3.times { |n| shop.publish(orders, "#{name}#{n}", transaction: name, persistent: true, note: note) }
    shop.public_send(ending, name)
  end

  worker = connect
  inbox = subscribe(worker, orders, ack: 'client', 'activemq.prefetchSize': 1)
  first = inbox.pop
  expect([first.body, first.headers['note']], ['basket0', note])
  worker.begin('billing')
  worker.ack(first, transaction: 'billing')
  worker.publish("/queue/invoices.#{VERSION}", EVERY_BYTE, transaction: 'billing')
  worker.commit('billing')
  expect(invoices.pop.body.b, EVERY_BYTE)
  expect(inbox.pop.body, 'basket1')
  worker.unsubscribe(orders)
  leave(worker)

  heir = connect
  inbox = subscribe(heir, orders, ack: 'client-individual')
  left = [inbox.pop, inbox.pop]
  expect(left.map { |m| [m.body, m.headers['redelivered']] }, [%w[basket1 true], ['basket2', nil]])
  if VERSION != '1.0'
    heir.nack(left.pop)
    left << inbox.pop
    expect([left.last.body, left.last.headers['delivery-count']], %w[basket2 2])
  end
  left.each { |message| confirmed(heir, :ack, message) }
  leave(heir)
  shop.publish(orders, 'last', suppress_content_length: true)
  last = subscribe(shop, orders).pop
  expect([last.body, last.headers['content-length']], ['last', nil])
  leave(shop)
end

def a_request_is_answered
  service = connect
  service.subscribe("/queue/quotes.#{VERSION}") do |request|
    headers = request.headers
    service.publish(headers['reply-to'], '3.50', 'correlation-id': headers['correlation-id'])
  end
  asker = connect
  replies = subscribe(asker, '/temp-queue/replies')
  asker.publish("/queue/quotes.#{VERSION}", 'tea',
                'reply-to': '/temp-queue/replies', 'correlation-id': 'q:1')
  reply = replies.pop
  expect([reply.body, reply.headers['correlation-id']], %w[3.50 q:1])
  [asker, service].each { |client| leave(client) }
end

def an_auditor_catches_up
  identity = { 'client-id': "auditor-#{VERSION}" }
  options = { 'activemq.subscriptionName': 'large', selector: 'total > 100' }
  auditor = connect(identity)
  subscribe(auditor, "/topic/sales.#{VERSION}.>", options)
  auditor.unsubscribe("/topic/sales.#{VERSION}.>")
  leave(auditor)

  shop = connect
  %w[20 101 9 300].each do |total|
    shop.publish("/topic/sales.#{VERSION}.eu", total, total: total, persistent: true)
  end
  leave(shop)
  auditor = connect(identity)
  inbox = subscribe(auditor, "/topic/sales.#{VERSION}.>", options)
  expect([inbox.pop.body, inbox.pop.body], %w[101 300])
  leave(auditor)
end

orders_are_billed_once
a_request_is_answered
an_auditor_catches_up
puts "passed on #{VERSION}"
