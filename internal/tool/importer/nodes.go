package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
)

// A node is one of Kafka's brokers or controllers.
type node struct {
	id                     int32
	isBroker, isController bool
	file                   File
	// values are the settings of its file, overridden by the dynamic configs in the metadata.
	values settings.Values
	// registration is nil for a controller, and for a broker that the cluster does not know.
	registration *kraft.Broker
}

// identitySettings say which node a server.properties belongs to.
var identitySettings = []string{"process.roles", "node.id", "broker.id", "log.dirs", "log.dir", "metadata.log.dir"}

const overrideAdvice = "If Kafka took settings from --override or the environment, add them to a copy of the file"

// planNodes pairs each node with its server.properties, and makes sure that none is left out.
// Only a node's own file says how long it kept records and whom it let in.
func (p *Plan) planNodes() error {
	if len(p.config.Files) == 0 {
		return errors.New("give each node's server.properties with --config: only it says how long topics without their own settings keep records")
	}
	for _, file := range p.config.Files {
		n, err := p.nodeOf(file)
		if err != nil {
			return err
		}
		if other := p.node(n.id); other != nil {
			return fmt.Errorf("%s and %s are both for node %d. Give each node's own", other.file.Path, file.Path, n.id)
		}
		p.nodes = append(p.nodes, n)
	}
	for _, d := range p.dirs {
		if p.node(d.node) == nil {
			return fmt.Errorf("%s belongs to node %d. Give that node's server.properties too, with another --config", d.Path, d.node)
		}
	}
	switch {
	case len(p.brokers()) == 0:
		return errors.New("--config names only a controller's server.properties. Give the brokers' directories and files too")
	case !slices.ContainsFunc(p.nodes, func(n *node) bool { return n.isController }):
		return errors.New("no controller is among the nodes. Add one's directory and server.properties, which have the latest metadata and delete.topic.enable")
	}
	return p.checkNothingIsMissing()
}

func (p *Plan) node(id int32) *node {
	if i := slices.IndexFunc(p.nodes, func(n *node) bool { return n.id == id }); i >= 0 {
		return p.nodes[i]
	}
	return nil
}

func (p *Plan) brokers() []*node {
	return slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return !n.isBroker })
}

func (p *Plan) dirsOf(id int32) []*logDir {
	return slices.DeleteFunc(slices.Clone(p.dirs), func(d *logDir) bool { return d.node != id })
}

// nodeOf finds the node that a file belongs to. It refuses a file that no node of this cluster can
// have run with.
func (p *Plan) nodeOf(file File) (*node, error) {
	if err := file.checkSpelling(); err != nil {
		return nil, err
	}
	roles := settings.SplitList(strings.ToLower(file.Values["process.roles"]))
	id, err := strconv.ParseInt(cmp.Or(file.Values["node.id"], file.Values["broker.id"]), 10, 32)
	n := &node{
		id: int32(id), isBroker: slices.Contains(roles, "broker"), isController: slices.Contains(roles, "controller"),
		file: file, values: p.inForce(int32(id), file), registration: p.metadata.Brokers[int32(id)],
	}
	switch {
	case err != nil || !n.isBroker && !n.isController:
		return nil, fmt.Errorf("%s is not the server.properties that a node ran with: its process.roles is %q, and its node.id %q. %s",
			file.Path, file.Values["process.roles"], file.Values["node.id"], overrideAdvice)
	case len(p.dirsOf(n.id)) == 0 && !slices.Contains(p.config.Lost, n.id):
		return nil, fmt.Errorf("%s is for node %d, and none of the directories belongs to that node", file.Path, n.id)
	case !n.isBroker && n.registration != nil:
		return nil, fmt.Errorf("%s is a controller's server.properties, and node %d was a broker", file.Path, n.id)
	}
	return n, p.checkCluster(n)
}

// inForce overrides a file's settings with the cluster-wide dynamic configs, and those with the
// broker's own. Like Kafka, it merges before it looks at synonyms, so a log.retention.ms from any
// source beats every log.retention.hours.
func (p *Plan) inForce(id int32, file File) settings.Values {
	ofCluster := maps.Clone(p.metadata.Settings[kraft.Resource{Kind: kraft.OfBroker}])
	if p.metadata.MinISRGenerated && ofCluster[minISR] == "1" {
		delete(ofCluster, minISR)
	}
	return merge(file.Values, ofCluster, p.metadata.Settings[kraft.Resource{Kind: kraft.OfBroker, Name: strconv.Itoa(int(id))}])
}

// merge lets the later values win.
func merge(layers ...settings.Values) settings.Values {
	merged := settings.Values{}
	for _, values := range layers {
		maps.Copy(merged, values)
	}
	return merged
}

// dirNames returns the directories that a node's file names, as it spells them.
func (n *node) dirNames() []string {
	v := n.file.Values
	names := settings.SplitList(v["metadata.log.dir"])
	if n.isBroker || names == nil {
		names = append(names, settings.SplitList(cmp.Or(v["log.dirs"], v["log.dir"], "/tmp/kafka-logs"))...)
	}
	for i, name := range names {
		names[i] = filepath.Clean(name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// checkCluster refuses the file of a node that has the same id in another cluster. A file does not
// name its cluster, but the directories that it names do. If those are not on this machine, the
// file must advertise the listeners that the broker registered.
func (p *Plan) checkCluster(n *node) error {
	for _, name := range n.dirNames() {
		named := logDir{Dir: manifest.Dir{FS: p.config.FS, Path: name}}
		switch {
		case !filepath.IsAbs(name) || named.identify() != nil:
		case named.cluster != p.dirs[0].cluster:
			return fmt.Errorf("%s is for the cluster %s, whose directory %s it names, and the import is of %s", n.file.Path, named.cluster, name, p.dirs[0].cluster)
		case named.node == n.id:
			return nil
		}
	}
	if n.registration == nil {
		return nil
	}
	list := cmp.Or(n.values["advertised.listeners"], n.values["listeners"], defaultListeners)
	if strings.Contains(list, placeholder) {
		return nil
	}
	advertised := n.clientListeners(list)
	for _, e := range n.registration.Endpoints {
		if !slices.ContainsFunc(advertised, func(l settings.Listener) bool { return l.Name == e.Name && couldRegister(l, e) }) {
			return fmt.Errorf("%s is not the file that broker %d ran with: it does not advertise the listener %q. %s",
				n.file.Path, n.id, e.Name+"://"+settings.Listener{Host: e.Host, Port: e.Port}.Address(), overrideAdvice)
		}
	}
	return nil
}

// couldRegister allows for what a broker fills in: its own host name, and a port that was left to the system.
func couldRegister(l settings.Listener, e kraft.Endpoint) bool {
	return (l.Everywhere() || strings.EqualFold(l.Host, e.Host)) && (l.Port == 0 || l.Port == e.Port)
}

// checkNothingIsMissing demands every directory of every broker that is not declared lost, since a
// missing one may have the only copy of the latest records, or later metadata.
func (p *Plan) checkNothingIsMissing() error {
	missing := map[int32]string{}
	for id := range p.metadata.Brokers {
		if len(p.dirsOf(id)) == 0 {
			missing[id] = fmt.Sprintf("no directory of broker %d was given", id)
		}
	}
	for _, n := range p.brokers() {
		if given, named := len(p.dirsOf(n.id)), len(n.dirNames()); given < named {
			missing[n.id] = fmt.Sprintf("only %d of the %d directories of broker %d were given", given, named, n.id)
		}
	}
	for _, id := range p.config.Lost {
		if missing[id] == "" {
			return fmt.Errorf("--lost-broker %d: no directory of such a broker is missing", id)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(missing)) {
		if !slices.Contains(p.config.Lost, id) {
			return fmt.Errorf("%s, so its latest records may be missing. Add what its log.dirs and metadata.log.dir name, or if that is gone for good, --lost-broker %d", missing[id], id)
		}
		p.warn("%s. Whatever only it had is missing", missing[id])
	}
	return nil
}
