package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/vfs"
)

// Config configures a broker. Only DataDir is needed. A field that is set wins
// over the setting that it stands for.
type Config struct {
	// DataDir holds the partitions and the metadata (log.dirs). It is created
	// if need be.
	DataDir string
	// Listen is HOST:PORT. The default is 127.0.0.1:9092, and port 0 takes a free
	// one. It moves the listener that the setting listeners has for clients, and
	// keeps its protocol. If there are several, say which, as NAME://HOST:PORT.
	Listen string
	// Advertise is the HOST:PORT that clients are told (advertised.listeners), or
	// likewise NAME://HOST:PORT. The default is Listen, with this machine's name in
	// place of 0.0.0.0.
	Advertise string
	// NodeID is this node's number in its cluster (node.id). The default is 1.
	NodeID int
	// Controllers is ID@HOST:PORT,... (controller.quorum.voters): the voters of a
	// new cluster, at the addresses where nodes talk to each other. Keep it
	// after the first start, so that a node which has lost its disk finds the others.
	// With Join it needs only this node's own entry.
	Controllers string
	// Join is such an address of any node of a cluster that exists
	// (controller.join). The new node does not vote until it is promoted.
	Join string
	// NoSync acknowledges records once they are written, as Kafka does
	// (log.no.sync). They then survive a killed process, but not power loss.
	// flush.messages and flush.ms bound what is unsynced, and a topic with
	// no.sync=false still syncs.
	NoSync bool
	// Topics are created before any client is served, unless they exist. Every
	// node of a cluster may be given the same.
	Topics []Topic
	// Settings have Kafka's names; docs/settings.md lists them. A name that nobody
	// has fails Start, and so does a value that promises what kauri does not do.
	Settings map[string]string
	// Sources are what Settings was merged from, such as flags and a file, with the
	// strongest first. They set nothing. With them, a start that forgets a flag for
	// retention does not take the file's value for a wish to keep less.
	Sources []Source
	// Logger is quiet while all is well. Nil discards.
	Logger *slog.Logger
	// FS is the file system. The default is the operating system's.
	FS vfs.FS

	_ struct{}
}

// A Source is a place that a program takes settings from.
type Source struct {
	// Name must stay the same from one start to the next. It is empty for
	// the settings that were typed, which are the likeliest to be meant.
	Name     string
	Settings map[string]string

	_ struct{}
}

// givenDefaults returns what the start says of the defaults that delete.
func (c *Config) givenDefaults(static settings.Values) (settings.Given, error) {
	var sources []settings.Source
	for _, source := range c.Sources {
		values, err := settings.Tidy(source.Settings)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Name, err)
		}
		sources = append(sources, settings.Source{Name: source.Name, Values: values})
	}
	return settings.GivenDefaults(static, sources), nil
}

// static returns the settings with the fields folded in.
func (c *Config) static() (settings.Values, error) {
	values, err := settings.Tidy(c.Settings)
	if err != nil {
		return nil, err
	}
	if err := settings.MoveListeners(values, c.Listen); err != nil {
		return nil, err
	}
	if err := settings.MoveAdvertised(values, c.Advertise); err != nil {
		return nil, err
	}
	if c.Controllers != "" {
		values["controller.quorum.voters"] = c.Controllers
	}
	if c.NodeID != 0 {
		values["node.id"] = strconv.Itoa(c.NodeID)
	}
	if c.NoSync {
		values[settings.NoSync] = "true"
	}
	if c.Join != "" {
		values[settings.Join] = c.Join
	}
	if c.DataDir != "" { // whose name may have a comma, unlike theirs
		delete(values, "log.dirs")
		delete(values, "log.dir")
	}
	return values, nil
}

// listen opens every listener, and returns where clients are to find them.
func listen(s *settings.Broker) (listeners []net.Listener, endpoints []metadata.Endpoint, err error) {
	defer func() {
		if err != nil {
			closeAll(listeners)
		}
	}()
	for _, bound := range s.Listeners {
		listener, err := net.Listen("tcp", bound.Address())
		if err != nil {
			return listeners, nil, err
		}
		listeners = append(listeners, listener)
		endpoint, err := advertise(bound, listener.Addr().(*net.TCPAddr).Port, s.Advertised)
		if err != nil {
			return listeners, nil, err
		}
		endpoints = append(endpoints, endpoint)
	}
	return listeners, endpoints, nil
}

func closeAll(listeners []net.Listener) {
	for _, listener := range listeners {
		_ = listener.Close() // nobody has been served
	}
}

func advertise(told settings.Listener, boundPort int, advertised []settings.Listener) (_ metadata.Endpoint, err error) {
	for _, l := range advertised {
		if l.Name == told.Name {
			told = l
		}
	}
	if told.Port == 0 {
		told.Port = boundPort
	}
	if told.Everywhere() {
		if told.Host, err = os.Hostname(); err != nil {
			err = fmt.Errorf("set advertised.listeners, since this machine's name is unknown: %w", err)
		}
	}
	return metadata.Endpoint{Listener: told.Name, Host: told.Host, Port: int32(told.Port)}, err
}

var errNoDataDir = errors.New("a broker needs a data directory")
