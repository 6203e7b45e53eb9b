/* The names under which MQTT's own fields travel in a payload. */
#ifndef MR_MQTT_CODEC_HEADERS_H
#define MR_MQTT_CODEC_HEADERS_H

/* An int, and the first property of every message that came from MQTT. */
#define MR_MQTT_QOS_PROPERTY "ActiveMQ.MQTT.QoS"

/* From MQTT this is a typed string, which tells it from a user property of the same name. */
#define MR_MQTT_CONTENT_TYPE_PROPERTY "content-type"

/* Starts a correlation id that spells bytes which are not text. */
#define MR_MQTT_HEX_PREFIX "mqtt-hex:"
#define MR_MQTT_HEX_DIGITS "0123456789abcdef"

#endif
