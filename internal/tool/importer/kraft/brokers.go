package kraft

import "fmt"

// A Broker is a broker's latest registration with the controller.
type Broker struct {
	// Endpoints are its advertised listeners. The controllers' are not among them.
	Endpoints []Endpoint
	// Release is the highest metadata.version that its program supports, or 0 if it did not say.
	Release int16
}

// Levels of metadata.version, by which a [Broker.Release] is known.
const (
	// Release4 is the first level of Kafka 4.0, which changed some defaults.
	Release4 = 22
	// ReleaseWithCIDR is the level, in Kafka 4.4, from which an ACL's host can be a network.
	ReleaseWithCIDR = 32
)

// An Endpoint is one advertised listener.
type Endpoint struct {
	Name, Host string
	Port       int
	Protocol   string
}

// protocols are Kafka's security protocols, by their numbers.
var protocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

func (m *Metadata) registerBroker(r *reader) error {
	id, b := r.Int32(), new(Broker)
	if r.version >= 2 {
		r.Bool() // whether it is migrating from ZooKeeper
	}
	r.Uuid()  // its incarnation
	r.Int64() // and its epoch
	for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
		e := Endpoint{Name: r.CompactString(), Host: r.CompactString(), Port: int(r.Uint16())}
		protocol := int(r.Int16())
		if protocol < 0 || protocol >= len(protocols) {
			return fmt.Errorf("broker %d has a listener of the unknown security protocol %d", id, protocol)
		}
		e.Protocol = protocols[protocol]
		r.tags()
		b.Endpoints = append(b.Endpoints, e)
	}
	for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
		feature, _, highest := r.CompactString(), r.Int16(), r.Int16()
		r.tags()
		if feature == "metadata.version" {
			b.Release = highest
		}
	}
	m.Brokers[id] = b
	return nil
}

func (m *Metadata) unregisterBroker(r *reader) error {
	delete(m.Brokers, r.Int32())
	return nil
}
