package brokertest_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
)

var produceKey = kmsg.Produce.Int16()

// count counts the requests of an API from now on.
func (k kafka) count(apiKey int16) *atomic.Int64 {
	requests := new(atomic.Int64)
	k.Intercept(apiKey, func(kmsg.Request) (kmsg.Response, error) {
		requests.Add(1)
		return nil, nil
	})
	return requests
}

func tryProduce(t testing.TB, client *kgo.Client) error {
	return client.ProduceSync(patient(t), &kgo.Record{Topic: "orders"}).FirstErr()
}

func TestFailuresTakeTurnsAndHaveNoEffect(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		client, requests := k.client(t), k.count(produceKey)
		k.Fail(produceKey, kerr.NotEnoughReplicas.Code, 2)
		k.Fail(produceKey, kerr.InvalidRecord.Code, 1)
		wantError(t, tryProduce(t, client), kerr.InvalidRecord)
		same(t, "the requests", requests.Load(), 3)
		same(t, "the first offset", produce(t, client, "placed"), 0)

		k.Fail(produceKey, kerr.InvalidRecord.Code, brokertest.Always)
		k.Restart()
		wantError(t, tryProduce(t, client), kerr.InvalidRecord)
		k.Mend()
		same(t, "the second offset", produce(t, client, "paid"), 1)
	}, orders)
}

func TestALostAnswerMakesADuplicateUnlessTheProducerIsIdempotent(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		k.LoseAnswers(produceKey, 1)
		same(t, "an idempotent producer's offset", produce(t, k.client(t), "placed"), 0)
		k.LoseAnswers(produceKey, 1)
		same(t, "another's offset", produce(t, k.client(t, kgo.DisableIdempotentWrite()), "paid"), 2)
	}, orders)
}

func TestADelayHoldsARequestBeforeItsEffect(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		client := k.client(t)
		produce(t, client, "placed")
		k.Delay(produceKey, 3*time.Second)
		began := time.Now()
		produce(t, client, "paid")
		same(t, "the delay", time.Since(began).Round(time.Second), 3*time.Second)

		k.Delay(produceKey, time.Hour)
		client.Produce(t.Context(), &kgo.Record{Topic: "orders"}, nil)
		time.Sleep(time.Second)
		same(t, "the end while it is held", endOffset(t, k.client(t)), 2)
		k.Delay(produceKey, 0)
		synctest.Wait()
		same(t, "the end once it is let go", endOffset(t, k.client(t)), 3)

		k.Delay(produceKey, time.Hour)
		client.Produce(t.Context(), &kgo.Record{Topic: "orders"}, nil)
		time.Sleep(time.Second)
		began = time.Now()
		k.Stop()
		same(t, "the wait of Stop", time.Since(began).Round(time.Second), 0)
	}, orders)
}

func TestAnInterceptorAnswersRefusesOrHangsUp(t *testing.T) {
	k := start(t, 1, brokertest.InMemory())
	k.Intercept(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error) {
		switch topic := request.(*kmsg.FetchRequest).Topics[0].Topic; topic {
		case "forged":
			forged := []kmsg.FetchResponseTopicPartition{{RecordBatches: []byte("bytes")}}
			return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Topic: topic, Partitions: forged}}}, nil
		case "refused":
			return nil, kerr.KafkaStorageError
		case "cut":
			return nil, errors.New("cut")
		}
		return nil, nil
	})
	fetching := func(topic string) *kmsg.FetchRequest {
		return &kmsg.FetchRequest{Version: 6, Topics: []kmsg.FetchRequestTopic{{Topic: topic, Partitions: make([]kmsg.FetchRequestTopicPartition, 1)}}}
	}
	c := k.raw(t)
	fetch := func(topic string) kmsg.FetchResponseTopicPartition {
		return wiretest.Ask[*kmsg.FetchResponse](c, fetching(topic)).Topics[0].Partitions[0]
	}
	same(t, "a forged answer", string(fetch("forged").RecordBatches), "bytes")
	same(t, "a refusal", fetch("refused").ErrorCode, kerr.KafkaStorageError.Code)
	same(t, "the broker's answer", fetch("other").ErrorCode, kerr.UnknownTopicOrPartition.Code)
	c.Send(fetching("cut"))
	c.ExpectHangup()
}

func TestFaultsSpareTheNodesOwnTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := start(t, 3, brokertest.InMemory(), brokertest.Topic("orders", 3, "min.insync.replicas=3"))
		for _, key := range []kmsg.Key{kmsg.Fetch, kmsg.WriteTxnMarkers, kmsg.AddPartitionsToTxn} {
			k.Fail(key.Int16(), kerr.UnknownServerError.Code, brokertest.Always)
		}
		client := k.client(t, kgo.TransactionalID("x"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		for range 2 { // the second can begin only once the first has its markers
			must(t, client.BeginTransaction())
			for range 3 {
				produce(t, client, "placed")
			}
			must(t, client.EndTransaction(t.Context(), kgo.TryCommit))
		}
	})
}

func TestALoginCanBeFailed(t *testing.T) {
	k := start(t, 1, brokertest.InMemory(), orders, brokertest.Setting("listeners", "SASL_PLAINTEXT://:0"), brokertest.Setting("sasl.enabled.mechanisms", "PLAIN"),
		brokertest.Setting("sasl.initial.user", "admin"), brokertest.Setting("sasl.initial.password.file", authtest.Write(t, "open sesame")))
	client := k.client(t, kgo.SASL(plain.Auth{User: "admin", Pass: "open sesame"}.AsMechanism()))
	k.Fail(kmsg.SASLAuthenticate.Int16(), kerr.SaslAuthenticationFailed.Code, 1)
	wantError(t, client.Ping(t.Context()), kerr.SaslAuthenticationFailed)
	produce(t, client, "placed")
}

func TestCutConnectionsEndsSocketsAndPipesAndClientsComeBack(t *testing.T) {
	b := brokertest.Start(t, orders)
	connections := []*wiretest.Client{ofBroker(b).raw(t), wiretest.Dial(t, b.Addr())}
	for _, c := range connections {
		wiretest.Ask[kmsg.Response](c, kmsg.NewPtrApiVersionsRequest())
	}
	b.CutConnections()
	for _, c := range connections {
		c.ExpectHangup()
	}
	produce(t, ofBroker(b).client(t), "placed")
}

func TestACrashKeepsOnlyWhatWasSynced(t *testing.T) {
	for name, test := range map[string]struct {
		options []brokertest.Option
		kept    int64
	}{
		"by default":             {[]brokertest.Option{orders}, 1},
		"a broker without syncs": {[]brokertest.Option{orders, brokertest.Setting("log.no.sync", "true")}, 0},
		"a topic without syncs":  {[]brokertest.Option{brokertest.Topic("orders", 1, "no.sync=true")}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inBubbles(t, func(t *testing.T, k kafka) {
				produce(t, k.client(t), "placed")
				c := k.raw(t)
				k.Crash()
				c.ExpectHangup()
				_, err := k.Dial(t.Context(), "tcp", k.seeds[0])
				wantError(t, err, syscall.ECONNREFUSED)
				k.Restart()
				same(t, "the records", endOffset(t, k.client(t)), test.kept)
			}, test.options...)
		})
	}
}

func TestAnInterceptorCanCrashTheBrokerAtARequest(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		k.Intercept(kmsg.CreateTopics.Int16(), func(kmsg.Request) (kmsg.Response, error) {
			k.Crash()
			return nil, nil
		})
		c := k.raw(t)
		c.Send(&kmsg.CreateTopicsRequest{Version: 4, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "late", NumPartitions: 1, ReplicationFactor: 1}}})
		c.ExpectHangup()
		k.Restart()
		topics, err := kadm.NewClient(k.client(t)).ListTopics(t.Context())
		must(t, err)
		same(t, "the topics", len(topics), 0)
	})
}

func TestAnInterceptorCanRestartTheBroker(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		var first atomic.Bool
		k.Intercept(produceKey, func(kmsg.Request) (kmsg.Response, error) {
			if !first.Swap(true) {
				k.Restart()
			}
			return nil, nil
		})
		client := k.client(t, kgo.DisableIdempotentWrite())
		same(t, "the offset, which the first request has not taken", produce(t, client, "placed"), 0)
	}, orders)
}

func TestARequestThatIsHeldDoesNotHoldUpAStop(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		held, release := make(chan struct{}), make(chan struct{})
		defer close(release)
		k.Intercept(kmsg.ListGroups.Int16(), func(kmsg.Request) (kmsg.Response, error) {
			close(held)
			<-release
			return nil, nil
		})
		c := k.raw(t)
		c.Send(&kmsg.ListGroupsRequest{})
		<-held
		k.Stop()
		c.ExpectHangup()
	})
}

func TestAnInterceptorSeesTopicsByName(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		k.Intercept(produceKey, func(request kmsg.Request) (kmsg.Response, error) {
			if topic := request.(*kmsg.ProduceRequest).Topics[0]; topic.Topic == "orders" && topic.TopicID != [16]byte{} {
				return nil, kerr.InvalidRecord
			}
			return nil, nil
		})
		k.Intercept(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error) {
			if topic := request.(*kmsg.FetchRequest).Topics[0]; topic.Topic == "orders" && topic.TopicID != [16]byte{} {
				return nil, kerr.TopicAuthorizationFailed
			}
			return nil, nil
		})
		client := k.client(t, kgo.ConsumeTopics("orders"))
		wantError(t, tryProduce(t, client), kerr.InvalidRecord)
		wantError(t, client.PollFetches(patient(t)).Err(), kerr.TopicAuthorizationFailed)
	}, orders)
}

func TestFaultsMayBeSetFromAnyGoroutine(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		client := k.client(t)
		produce(t, client, "placed")
		var all sync.WaitGroup
		for _, fault := range []func(){
			func() { k.Fail(produceKey, kerr.RequestTimedOut.Code, 1) },
			func() { k.LoseAnswers(produceKey, 1) },
			func() { k.Delay(produceKey, time.Millisecond) },
			k.CutConnections, k.Mend,
		} {
			all.Go(func() {
				for range 5 {
					fault()
					time.Sleep(100 * time.Millisecond)
				}
			})
		}
		for i := range int64(10) {
			same(t, "the offset", produce(t, client, "paid"), i+1)
		}
		all.Wait()
	}, orders)
}
