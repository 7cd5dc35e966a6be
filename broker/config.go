package broker

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"

	"github.com/kauri/kauri/internal/cluster/member"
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
	// Network opens every listener, and every connection to another node. The default
	// is the operating system's.
	Network Network

	_ struct{}
}

// A Network has the methods of [net.ListenConfig] and [net.Dialer]. The addresses of its
// listeners and connections must print as IP:PORT.
type Network interface {
	Listen(ctx context.Context, network, address string) (net.Listener, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// A Topic is one that a broker creates at its start.
type Topic struct {
	Name string
	// Partitions defaults to num.partitions.
	Partitions int32
	// Settings are the topic's own, by Kafka's names.
	Settings map[string]string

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

// resolve checks the settings, with the fields folded in.
func (c *Config) resolve() (*member.Settings, error) {
	static, err := c.static()
	if err != nil {
		return nil, err
	}
	var sources []settings.Source
	for _, source := range c.Sources {
		values, err := settings.Tidy(source.Settings)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Name, err)
		}
		sources = append(sources, settings.Source{Name: source.Name, Values: values})
	}
	return member.ResolveSettings(static, settings.GivenDefaults(static, sources), c.FS, c.DataDir, c.Logger)
}

// static returns what Kafka calls the static settings: Settings, under the fields that stand for
// some.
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
	if c.DataDir != "" { // it is not put into log.dirs, where a comma would split its name
		delete(values, "log.dirs")
		delete(values, "log.dir")
	}
	return values, nil
}
