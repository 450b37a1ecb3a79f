package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"slices"
	"strconv"

	"github.com/blevesearch/bleve/v2/analysis"
	"github.com/blevesearch/bleve/v2/analysis/char/asciifolding"
	"github.com/blevesearch/bleve/v2/analysis/lang/cjk"
	"github.com/blevesearch/bleve/v2/analysis/lang/en"
	"github.com/blevesearch/bleve/v2/analysis/token/lowercase"
	"github.com/blevesearch/bleve/v2/analysis/token/stop"
	"github.com/blevesearch/bleve/v2/analysis/tokenizer/unicode"
	"github.com/blevesearch/bleve/v2/document"
	"github.com/blevesearch/bleve/v2/index/scorch"
	"github.com/blevesearch/bleve/v2/search"
	"github.com/blevesearch/bleve/v2/search/searcher"
	index "github.com/blevesearch/bleve_index_api"
	"golang.org/x/text/unicode/norm"
)

// This file imports bleve's subpackages and not its root package, which starts goroutines in every program that links it.

const (
	textField = "text"
	// indexBatchSize is the number of passages that are held in analysed form at one time.
	indexBatchSize = 1000
)

// passageIndex is an immutable index of the passages of a directory. It holds only memory, so it needs no closing.
type passageIndex struct {
	files []fileEntry
	// skipped holds the path of each file that is not indexed, and the reason.
	skipped   []string
	passages  []result
	wordCount int
	analyzer  analysis.Analyzer
	// reader has one document for each passage, whose id is its index in passages.
	reader index.IndexReader
}

func newAnalyzer() (analysis.Analyzer, error) {
	stopWords := analysis.NewTokenMap()
	err := stopWords.LoadBytes(en.EnglishStopWords)
	return &analysis.DefaultAnalyzer{
		CharFilters: []analysis.CharFilter{asciifolding.New()},
		Tokenizer:   unicode.NewUnicodeTokenizer(),
		TokenFilters: []analysis.TokenFilter{
			en.NewPossessiveFilter(), lowercase.NewLowerCaseFilter(), stop.NewStopTokensFilter(stopWords),
			en.NewEnglishStemmerFilter(), cjk.NewCJKBigramFilter(true),
		},
	}, err
}

// buildIndex indexes files, which are in directory. It skips and logs those that cannot be read as text.
func buildIndex(ctx context.Context, directory fs.FS, files []fileEntry, log *slog.Logger) (_ *passageIndex, err error) {
	analyzer, err := newAnalyzer()
	if err != nil {
		return nil, err
	}
	built := &passageIndex{files: files, analyzer: analyzer}

	queue := index.NewAnalysisQueue(1)
	defer queue.Close()
	writer, err := scorch.NewScorch(scorch.Name, map[string]any{"path": ""}, queue)
	if err != nil {
		return nil, err
	}
	if err := writer.Open(); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, writer.Close()) }()

	var texts []string
	for _, file := range files {
		text, err := file.readText(directory)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			log.WarnContext(ctx, "a file is excluded from the search", "file", file.path, "reason", err)
			built.skipped = append(built.skipped, file.path+": "+err.Error())
			continue
		}
		parsed := parseFile(file.path, text)
		for i, passage := range parsed.passages {
			built.passages = append(built.passages, result{Title: parsed.title, Path: file.path, Content: passage})
			if i == 0 {
				passage = parsed.metadata + "\n" + passage
			}
			texts = append(texts, passage)
		}
	}

	if err := built.writeDocuments(ctx, writer, texts); err != nil {
		return nil, err
	}
	built.reader, err = writer.Reader()
	return built, err
}

// writeDocuments writes one document for each of texts, and adds their words to p.wordCount.
func (p *passageIndex) writeDocuments(ctx context.Context, writer index.Index, texts []string) error {
	passageID := 0
	for chunk := range slices.Chunk(texts, indexBatchSize) {
		batch := index.NewBatch()
		fields := make([]*document.TextField, len(chunk))
		for i, text := range chunk {
			fields[i] = document.NewTextFieldCustom(textField, nil, norm.NFKC.Bytes([]byte(text)), index.IndexField, p.analyzer)
			batch.Update(document.NewDocument(strconv.Itoa(passageID)).AddField(fields[i]))
			passageID++
		}

		if err := cmp.Or(ctx.Err(), writer.Batch(batch)); err != nil {
			return err
		}
		for _, field := range fields {
			p.wordCount += field.AnalyzedLength()
		}
	}
	return nil
}

// describeCoverage returns the numbers of searched and skipped files, for the message of a search without results.
func (p *passageIndex) describeCoverage() string {
	text := fmt.Sprintf("(files searched: %d", len(p.files)-len(p.skipped))
	if len(p.skipped) > 0 {
		text += fmt.Sprintf("; skipped: %d, such as %s", len(p.skipped), p.skipped[0])
	}
	return text + ")"
}

// findResults returns the best passage of each file that matches query, best first, for up to limit files.
func (p *passageIndex) findResults(ctx context.Context, query string, limit int) ([]result, error) {
	matches, err := p.scorePassages(ctx, query)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(matches, func(a, b *search.DocumentMatch) int { return cmp.Compare(b.Score, a.Score) })

	var results []result
	for len(matches) > 0 && len(results) < limit {
		// Passages with equal scores are taken in directory order, so that every worker gives the same answer.
		var tiedIDs []int
		score := matches[0].Score
		for ; len(matches) > 0 && matches[0].Score == score; matches = matches[1:] {
			documentID, err := p.reader.ExternalID(matches[0].IndexInternalID)
			if err != nil {
				return nil, err
			}
			passageID, _ := strconv.Atoi(documentID) // writeDocuments writes only numeric ids.
			tiedIDs = append(tiedIDs, passageID)
		}
		slices.Sort(tiedIDs)

		for _, passageID := range tiedIDs {
			candidate := p.passages[passageID]
			candidate.Score = score
			isSameFile := func(other result) bool { return other.Path == candidate.Path }
			if len(results) < limit && !slices.ContainsFunc(results, isSameFile) {
				results = append(results, candidate)
			}
		}
	}
	return results, nil
}

// scorePassages returns the BM25 score of every passage that contains a word of query.
func (p *passageIndex) scorePassages(ctx context.Context, query string) ([]*search.DocumentMatch, error) {
	var terms []string
	for _, token := range p.analyzer.Analyze(norm.NFKC.Bytes([]byte(query))) {
		terms = append(terms, string(token.Term))
	}
	if len(terms) == 0 || p.wordCount == 0 {
		return nil, nil
	}
	slices.Sort(terms)

	getScoringModel := search.GetScoringModelCallbackFn(func() string { return index.BM25Scoring })
	ctx = context.WithValue(ctx, search.GetScoringModelCallbackKey, getScoringModel)
	// By default, bleve computes the mean length of a passage from the number of distinct words.
	ctx = context.WithValue(ctx, search.BM25StatsKey, &search.BM25Stats{
		DocCount: float64(len(p.passages)), FieldCardinality: map[string]int{textField: p.wordCount},
	})

	var termSearchers []search.Searcher
	for _, term := range slices.Compact(terms) {
		termSearcher, err := searcher.NewTermSearcher(ctx, p.reader, term, textField, 1, search.SearcherOptions{})
		if err != nil {
			return nil, err
		}
		termSearchers = append(termSearchers, termSearcher)
	}
	disjunction, err := searcher.NewDisjunctionSearcher(ctx, p.reader, termSearchers, 1, search.SearcherOptions{})
	if err != nil {
		return nil, err
	}
	defer disjunction.Close()

	matchPool := search.NewDocumentMatchPool(disjunction.DocumentMatchPoolSize(), 0)
	searchContext := &search.SearchContext{DocumentMatchPool: matchPool, IndexReader: p.reader}
	var matches []*search.DocumentMatch
	for ctx.Err() == nil {
		match, err := disjunction.Next(searchContext)
		if match == nil || err != nil {
			return matches, err
		}
		// The last digits depend on the order in which the scores of the terms are added, so they are rounded away.
		match.Score = math.Round(match.Score*1e9) / 1e9
		matches = append(matches, match)
	}
	return nil, ctx.Err()
}
