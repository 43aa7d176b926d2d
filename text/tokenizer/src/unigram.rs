//! The Unigram model: of all ways to spell a word with tokens, the one whose scores add up to the most. The crate's own
//! gives each node of its trie a hash table, which for XLM-RoBERTa takes 270 MB and a second to build.
use crate::maps::{Ids, PairMap};
use tokenizers::Result;
use tokenizers::pipeline::Token;

/// How much less likely than the least likely token an unknown character is.
const UNKNOWN_PENALTY: f64 = 10.0;
const ROOT: u32 = 0;
const NO_TOKEN: u32 = u32::MAX;

/// The best way to spell a word up to some character, by its last token.
#[derive(Clone, Copy)]
struct Path {
    score: f64,
    start: u32,
    id: u32,
}

/// The entry for the empty start of a word, and for a position that no token has reached yet.
const NO_PATH: Path = Path { score: 0.0, start: u32::MAX, id: NO_TOKEN };

impl Path {
    fn exists(&self) -> bool {
        self.start != NO_PATH.start
    }
}

/// A token that a text starts with.
struct Match {
    /// In characters.
    length: usize,
    id: u32,
    score: f64,
}

pub struct Unigram {
    /// A trie: from a node and a character to the next node, and the token that ends there.
    edges: PairMap,
    scores: Vec<f64>,
    unknown: Option<u32>,
    unknown_score: f64,
    byte_fallback: bool,
    word: Vec<char>,
    paths: Vec<Path>,
    matches: Vec<Match>,
}

impl Unigram {
    #[inline(never)]
    pub fn new(ids: Ids, scores: Vec<f64>, unknown: Option<u32>, byte_fallback: bool) -> Result<Self> {
        if ids.iter().map(|(_, id)| id).chain(unknown).any(|id| id as usize >= scores.len()) {
            return Err("its unk_id or one of its tokens has no score".into());
        }
        let mut edges = PairMap::with_capacity(ids.len());
        for (token, id) in ids.iter() {
            let mut node = ROOT;
            for (offset, character) in token.char_indices() {
                let new_node = edges.len() as u32 + 1;
                let [next, ending] = edges.entry(node, character.into(), [new_node, NO_TOKEN]);
                if offset + character.len_utf8() == token.len() {
                    *ending = id;
                }
                node = *next;
            }
        }
        let unknown_score = scores.iter().copied().fold(f64::INFINITY, f64::min) - UNKNOWN_PENALTY;
        Ok(Self {
            edges,
            scores,
            unknown,
            unknown_score,
            byte_fallback,
            word: Vec::new(),
            paths: Vec::new(),
            matches: Vec::new(),
        })
    }

    fn id_of(&self, token: &str) -> Option<u32> {
        let step = |[node, _]: [u32; 2], character: char| self.edges.get(node, character.into());
        token.chars().try_fold([ROOT, NO_TOKEN], step).map(|[_, id]| id).filter(|&id| id != NO_TOKEN)
    }

    /// Finds the tokens that start here, and gives the number of characters that it had to see.
    #[inline(always)]
    fn find_matches(&mut self, start: usize) -> usize {
        self.matches.clear();
        let (mut node, mut length) = (ROOT, 0);
        for &character in &self.word[start..] {
            let Some([next, id]) = self.edges.get(node, character.into()) else { break };
            (node, length) = (next, length + 1);
            if id != NO_TOKEN {
                self.matches.push(Match { length, id, score: self.scores[id as usize] });
            }
        }
        if self.matches.first().is_none_or(|shortest| shortest.length > 1) {
            self.matches.push(Match { length: 1, id: self.unknown.unwrap_or(NO_TOKEN), score: self.unknown_score });
        }
        length + 1
    }

    fn find_paths(&mut self) {
        self.paths.clear();
        self.paths.resize(self.word.len() + 1, NO_PATH);
        let (mut run_end, mut seen) = (0, 0);
        for start in 0..self.word.len() {
            // A run of one character, such as a line of dots, has many matches, and the same ones until near its end.
            if start + seen > run_end || start == run_end {
                seen = self.find_matches(start);
            }
            if start == run_end {
                run_end += self.word[start..].iter().take_while(|&&character| character == self.word[start]).count();
            }
            let paths = &mut self.paths[start..];
            let score_so_far = paths[0].score;
            for &Match { length, id, score } in &self.matches {
                let (best, score) = (&mut paths[length], score + score_so_far);
                if !best.exists() || score > best.score {
                    *best = Path { score, start: start as u32, id };
                }
            }
        }
    }

    /// The tokens of a run of unknown characters, last first.
    fn push_unknown(&self, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        let byte_token = |byte: u8| self.id_of(&format!("<0x{byte:02X}>"));
        let as_bytes = || text.bytes().rev().map(byte_token).collect::<Option<Vec<_>>>();
        match (self.id_of(text), self.byte_fallback.then(as_bytes).flatten()) {
            (Some(id), _) => tokens.push(id.into()),
            (None, Some(ids)) => tokens.extend(ids.into_iter().map(Token::from)),
            (None, None) => tokens.push(self.unknown.ok_or("it has no unk_id for a character that it lacks")?.into()),
        }
        Ok(())
    }

    pub fn tokenize(&mut self, word: &str, tokens: &mut Vec<Token>) -> Result<()> {
        self.word.clear();
        word.chars().for_each(|character| self.word.push(character));
        self.find_paths();
        let unknown = self.unknown.unwrap_or(NO_TOKEN);
        let (first, mut end) = (tokens.len(), self.word.len());
        while let Some(path) = Some(self.paths[end]).filter(Path::exists) {
            let mut start = path.start as usize;
            if path.id == unknown {
                while let Some(before) =
                    Some(self.paths[start]).filter(|before| before.exists() && before.id == unknown)
                {
                    start = before.start as usize;
                }
                self.push_unknown(&String::from_iter(&self.word[start..end]), tokens)?;
            } else {
                tokens.push(path.id.into());
            }
            end = start;
        }
        tokens[first..].reverse();
        Ok(())
    }
}
