package mirror

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// neverCopied is said at each start, since no answer of the source could show what is missed.
const neverCopied = "Passwords, quotas, delegation tokens and brokers' settings cannot be copied, nor can transactional ids or groups' members. " +
	"Transactional producers must be started anew on this cluster."

// Answer carries out a client's request, which has been authorized.
func (s *Service) Answer(ctx context.Context, request Request) *kmsg.DescribeClusterResponse {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.running, cancel)()
	response, err := s.carryOut(ctx, request)
	carrier := kmsg.NewPtrDescribeClusterResponse()
	if carrier.ErrorCode, carrier.ErrorMessage = kerrors.Describe(err); err == nil {
		responseField.Set(&carrier.UnknownTags, response)
	}
	return carrier
}

func (s *Service) carryOut(ctx context.Context, request Request) (response Response, err error) {
	if !s.AskController(ctx) && request.Changes() {
		return response, errors.New("this cluster has no controller; see 'kauri cluster status'")
	}
	s.ApplyLatest()
	var found Findings
	switch r := s.run.Load(); {
	case request.Promote != nil:
		response.Promotion, err = s.promote(ctx, *request.Promote)
		return response, err
	case request.Start != nil:
		found, err = s.start(ctx, *request.Start)
	case request.Stop:
		_, err = s.commit(ctx, metadata.StopMirror{})
	case request.Refresh && r != nil:
		found = s.updateCatalog(ctx, r.source, r.index)
		s.ApplyLatest()
	}
	if err == nil {
		response.Status = s.status(ctx, request.Start != nil || request.Refresh)
		response.Status.add(found)
	}
	return response, err
}

// commit proposes a command, and returns an image that has it and that this node has applied.
func (s *Service) commit(ctx context.Context, command metadata.Command) (*metadata.Image, error) {
	_, err := s.Propose(ctx, command)
	s.ApplyLatest()
	return s.Image(), err
}

// start changes nothing until it has reached the source and found all in order. It returns once the topics exist.
func (s *Service) start(ctx context.Context, asked Start) (found Findings, _ error) {
	if err := s.Latest().Require(metadata.StoredSettingsVersion, "a mirror"); err != nil {
		return found, err
	}
	if was := s.Latest().Mirror; asked.Topics == "" && was != nil && (was.Follows() || s.Latest().MirroredTopics() != nil) {
		asked.Topics = was.Source.Topics // whoever only changes the login does not mean to copy more
	}
	wanted, err := compileTopics(asked.Topics)
	if err != nil {
		return found, err
	}
	from, err := s.dial(metadata.MirrorSource{Addresses: asked.Source, Topics: asked.Topics, Login: asked.Login})
	if err != nil {
		return found, err
	}
	defer from.client.Close()
	all, err := from.describeAny(ctx, nil)
	if err != nil {
		return found, err
	}
	from.Cluster = all.cluster
	command, names := metadata.StartMirror{Source: from.MirrorSource}, all.wantedTopics(wanted)
	if err := command.Check(s.Latest()); err != nil {
		return found, err
	}
	if from.mirrors(ctx, s.Latest().ClusterID) {
		return found, errors.New("the source is a mirror of this cluster. --brokers names the cluster that is to have the copies, and --source the one that has the records")
	}
	if len(names) == 0 && asked.Topics != "" {
		return found, fmt.Errorf("--topic %q matches the whole name of no topic that the source shows this login", asked.Topics)
	}
	// The first answer came from the address given. All later ones come from those that the source advertises.
	if _, err := from.settingsOf(ctx, all, names[:min(len(names), 1)]); err != nil {
		return found, fmt.Errorf("%w. The nodes of this cluster must reach the addresses that its brokers advertise", err)
	}
	if !asked.AllowOpen {
		if err := s.checkExposure(ctx, from); err != nil {
			return found, err
		}
	}
	started, err := s.Propose(ctx, command)
	if err != nil {
		return found, err
	}
	s.Logger.Info("the mirror has started", "source", asked.Source, "cluster", from.Cluster)
	found = s.updateCatalog(ctx, from, started.Index)
	s.ApplyAndAwait(names...)
	found.Notes = append(found.Notes, neverCopied)
	return found, nil
}

// mirrors reports whether the source is a kauri that mirrors a cluster, as far as it tells this login.
func (s *source) mirrors(ctx context.Context, cluster metadata.ID) bool {
	theirs, err := within(ctx, func(ctx context.Context) (*Response, error) { return Call(ctx, s.client, Request{}) })
	return err == nil && theirs.Status != nil && theirs.Status.SourceCluster == cluster.String()
}
